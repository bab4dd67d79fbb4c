/*
 * Each call costs a path query and a queue pair, so the calls to one host take turns, and grow
 * rarer for as long as no Shunt answers them.
 */
#pragma once

#include "base/list.h"
#include "link/handshake.h"

struct host {
    struct list_node node;
    union endpoint address;
    unsigned users;
    struct list line; /* callers that wait for their turn */
    unsigned calls;   /* under way */
    unsigned misses;  /* calls in a row that have made no peer */
    uint64_t missed_at;
    uint64_t answered_at;
    uint64_t joined_at; /* when a connection last did without a call */
};

/* NULL if memory is short. What is known of a host outlasts its users. */
struct host *hosts_take(const union endpoint *address);
void hosts_give(struct host *host);

void hosts_note_miss(struct host *host, uint64_t now);

/* The earliest time for that connection's next call. */
uint64_t hosts_next_call(const struct host *host, const struct handshake_request *request);

/* Whether calls there have been going unanswered for seconds. */
bool hosts_is_silent(const struct host *host);

void hosts_forget(void);
void hosts_after_fork(void);
