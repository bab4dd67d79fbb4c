/* Where a value was written. */
#pragma once

struct place {
    const char *file; /* or the name of a variable */
    unsigned line;    /* 0 for a variable, or for a file as a whole */
};
