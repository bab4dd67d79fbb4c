/* Rules that the library accepts, but that cannot do what their author meant. */
#pragma once

#include "config/configuration.h"

/* Tells each as a problem, and takes away the roles of those that can never match. */
void dead_rules_find(struct configuration *configuration);

/* Tells of the rules that force a carrier which they can never get. */
void doomed_rules_find(struct configuration *configuration);
