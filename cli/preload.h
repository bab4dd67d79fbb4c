/* Finding libshunt.so, and putting it in front of the programs that this one starts. */
#pragma once

#include <stdbool.h>

#define LIBRARY "libshunt.so"

/* The library beside this program, as in a build, or in ../lib or ../lib64. Else NULL. */
const char *preload_find(void);

/* Adds the library to LD_PRELOAD, after what is there. False after saying why it cannot. */
bool preload_add(void);
