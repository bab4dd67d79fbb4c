/* The format of OFED's libsdp.conf. */
#pragma once

#include "config/text_file.h"

/* Adds the rules and the log of such a file, and tells every problem that it finds. */
void libsdp_conf_parse(struct configuration *configuration, const struct text_file *file);
