/* What the process started with: Shunt's variables, the program's name and the directory. */
#pragma once

#include "config/configuration.h"

/* Takes the copies, with one system call and no allocation. A setuid program gets no variables. */
void startup_capture(void);

/* NULL if the variable was not set. */
const char *startup_variable(const char *name);

/* Whether some variable was too long to keep. */
bool startup_overflowed(void);

const char *startup_program(void);

/* Makes `path` absolute. NULL after a problem has been told. */
const char *startup_path(struct configuration *configuration, const char *path, struct place place);
