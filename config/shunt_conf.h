/* Shunt's own file format. */
#pragma once

#include "config/configuration.h"

/* Adds the settings and rules of the file `name`, and tells every problem that it finds. */
void shunt_conf_read(struct configuration *configuration, const char *name);
