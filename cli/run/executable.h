/* Whether the loader will put Shunt into a program. */
#pragma once

/* Warns if it will not. `name` is looked up as execvp() does. */
void executable_warn(const char *name);
