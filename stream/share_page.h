/* The memory that a family of forked processes shares, for share.c and park.c. */
#pragma once

#include "stream/conn.h"

enum share_state {
    SHARE_OPEN,    /* nobody has used it since the fork */
    SHARE_CLAIMED, /* one process has, and it has no link */
    SHARE_ENGAGED,
    SHARE_PARKED,
    SHARE_PLAIN,
    SHARE_SPENT, /* its last bytes went into one process's stand-in */
};

/* A process can be killed at any point, so there is no lock: only the owner writes the rest. */
struct share {
    _Atomic uint32_t word; /* the state, above the owner's pid */
    _Atomic int32_t holders;
    _Atomic uint32_t mode_changes; /* these two are mode.c's */
    _Atomic uint32_t expired;
    _Atomic uint8_t wanted; /* enum reason */
    _Atomic uint8_t reason;
    _Atomic bool reported;
    char *park; /* the same address in every holder */
    size_t park_size;
};

/* The shares that one fork has made, as this process sees them. */
struct share_block {
    void *memory;
    size_t size;
    _Atomic size_t users;
};

#define SHARE_PID_BITS 24

static inline uint32_t share_word(enum share_state state, pid_t owner)
{
    return (uint32_t)state << SHARE_PID_BITS | (uint32_t)owner;
}

static inline enum share_state share_state_of(uint32_t word)
{
    return (enum share_state)(word >> SHARE_PID_BITS);
}

static inline pid_t share_owner_of(uint32_t word)
{
    return (pid_t)(word & ((UINT32_C(1) << SHARE_PID_BITS) - 1));
}

/* Enough for the residue of a link between two ends with these settings. Untouched, it is free. */
size_t park_size(void);

/* Each is false if the residue has no room. */
bool park_store(const struct conn *conn);
bool park_fetch(struct conn *conn);
