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

struct ring_shape {
    size_t size;   /* a power of two */
    bool uncached; /* the writer's stores go past its cache */
};

/* Both processes call it, at a point where the rings are empty. */
void shape_rings(struct ring_shape shape);

/* The limits: shared memory with no checks, no locks and no way to sleep. */
extern const struct channel ring_channel;
extern const struct channel line_channel; /* one cache line each way: 1-byte round trips only */
