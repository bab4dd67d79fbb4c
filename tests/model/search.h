/* Goes through the worlds that the scenario can reach. */
#pragma once

#include <stdbool.h>

/* Visits all. Prints the number of states, or the shortest way to a fault. */
bool search(void);

/* The same for scenarios that are too large for that: so many random ways through them. */
bool search_at_random(unsigned walks);
