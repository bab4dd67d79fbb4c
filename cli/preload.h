/* Finding libshunt.so, and putting it in front of the programs that this one starts. */
#pragma once

#include <stdbool.h>

/* The library beside this program, as in a build, or in ../lib, as installed. NULL if neither. */
const char *preload_find(void);

/* Adds the library to LD_PRELOAD, after what is there. False after saying why it cannot. */
bool preload_add(void);
