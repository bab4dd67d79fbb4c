/* Which files and variables make up the configuration in force, and which of them wins. */
#pragma once

#include "config/configuration.h"

/* Reads Shunt's file, then libsdp's, then the variables. */
void sources_read(struct configuration *configuration);
