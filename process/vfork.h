/* The parent's side of a vfork(): see borrower.h. */
#pragma once

#include <stdbool.h>

/* False if the child must be a fork()'s. Otherwise vfork_end() is due. */
bool vfork_begin(void);

/* In the parent, once the child has gone its own way. */
void vfork_end(void);
