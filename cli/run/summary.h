/* What `shunt run --summary` makes of a report. */
#pragma once

#include <stdio.h>

/* Sums the report's lines by carrier and reason, and prints a line for each pair. */
void summary_print(FILE *report, FILE *out);
