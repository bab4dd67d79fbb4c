/* The lines that `shunt doctor` prints. */
#pragma once

enum finding {
    FINDING_OK,
    FINDING_NOTE, /* limits what Shunt can do here, but may well be meant */
    FINDING_FAULT,
};

void finding_heading(const char *heading);

/* `remedy` is NULL only for FINDING_OK. */
void finding_print(enum finding finding, const char *remedy, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

unsigned finding_faults(void);
