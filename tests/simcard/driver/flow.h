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

/* Fails unless every byte arrives, and then the end of the stream if there is one. */
void flow_run(struct connection *connection, struct flow flow);
