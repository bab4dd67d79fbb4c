/* Seeded traffic in both directions at once, with a thread for each reader and each writer. */
#pragma once

#include "tests/simcard/driver/connection.h"

enum ending {
    STAY_OPEN,
    SHUT_DOWN, /* each writer, straight after its last write */
    CLOSE,     /* one end, as soon as it has written and read all */
    ENDING_COUNT
};

struct flow {
    enum ending ending;

    /* If set, one of the threads calls this once, somewhere in mid-stream. */
    void (*incident)(struct end *end);
};

enum ending flow_pick_ending(void);

/* Fails unless every byte arrives, and then the end of the stream if there is one. */
void flow_run(struct connection *connection, struct flow flow);

/* The same on several at once, with one incident in all. */
void flows_run(struct connection *const *group, size_t count, struct flow flow);

/* Blocking calls of that length, in one direction, until a test passes after a write. */
void flow_pour_until(struct end *writer, size_t call, bool (*is_enough)(struct end *writer));
