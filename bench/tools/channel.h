/* A way to move bytes between a process and its child. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct channel {
    void (*prepare)(void);    /* before the fork */
    void (*join)(bool child); /* after it */
    void (*send)(const char *bytes, size_t length);
    void (*receive)(char *bytes, size_t length);
};

extern const struct channel tcp_channel;
extern const struct channel unix_channel;

/* `size` is a power of two. If `uncached`, the writer's stores go past its cache. */
void shape_rings(size_t size, bool uncached);

/* The limits: shared memory with no checks, no locks and no way to sleep. */
extern const struct channel ring_channel;
extern const struct channel line_channel; /* one cache line each way: 1-byte round trips only */
