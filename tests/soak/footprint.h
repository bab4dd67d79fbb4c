/* What this process holds, for showing that it does not grow. */
#pragma once

struct footprint {
    long descriptors;
    long mappings;
    long resident_kib;
    long pinned_kib;
};

struct footprint settled_footprint(void);

/* Fails unless the process comes back to `before`, give or take `slack_kib` of buffers. */
void expect_flat(const struct footprint *before, long slack_kib);
