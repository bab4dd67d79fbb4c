/* Settings and rules, printed in Shunt's own format. */
#pragma once

#include "config/configuration.h"

/* These print no newline, and return the number of characters. */
int conf_print_setting(const struct settings *values, enum setting_id id);
int conf_print_rule(const struct rule *rule);

/* Prints "file:line", or a variable's name. */
void conf_print_place(struct place place);

/* A whole file that means the same. Rules that can never match are left out. */
void conf_print_file(const struct configuration *configuration);

/* Every setting with its default, range and help. */
void conf_print_help(void);
