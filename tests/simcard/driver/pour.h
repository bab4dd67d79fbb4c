/* Large calls in one direction, made in a way that calls for one mode of zero copy. */
#pragma once

#include "tests/simcard/driver/caller.h"

enum mode {
    MODE_READ,  /* the reader fetches from a blocked writer's buffer */
    MODE_WRITE, /* the writer puts its bytes into a blocked reader's */
    MODE_LENT,  /* the reader fetches from the writer's private copy */
    MODE_COUNT
};

/* Nothing but its buffer lies within this distance of it. */
#define POUR_MARGIN 8192

struct party {
    struct caller caller;
    pthread_t thread;
    uint8_t *buffer;
    size_t length;
    int error; /* that has ended its calls */
    _Atomic bool is_done;
    void (*_Atomic before_call)(struct party *party);
};

/* The writer is the thread that calls pour_begin(). */
struct pour {
    enum mode mode;
    struct connection *connection;
    struct party writer, reader;
    _Atomic bool reads_past_end; /* as one must after SHUT_RD */
};

/* What has become of some bytes, by the two records and by the card. */
struct tally {
    uint64_t bytes;
    uint64_t sent_by_zcopy, received_by_zcopy;
    uint64_t read, written;
};

extern struct pour pour;

const char *pour_mode_name(enum mode mode);

/* Consecutive seeds go through the profiles, and then on to the next of `count` choices. */
unsigned pour_choice(uint64_t seed, unsigned count);

/* Shifts a new connection, and picks the calls and their length, which may then be changed. */
void pour_plan(enum mode mode);
void pour_make_plain(size_t length);
void pour_begin(void);

/* Writes a whole buffer, or returns false. Both parties go on after a signal or a timeout. */
bool pour_once(void);

/* Writes that many buffers, and waits until they have been read. */
struct tally pour_stretch(unsigned count);

/* Whether most of the bytes went by the mode. It fails if the figures contradict one another. */
bool pour_went_by_mode(struct tally tally);

/* A pause makes Shunt copy for a while, so this goes on until a stretch has had none. */
void pour_until_in_mode(void);

/* Ends the stream, unless the writer has failed, and waits for the reader. */
void pour_stop(void);

/* The same. Every byte must have come, and by RDMA. Closes the connection. */
void pour_finish(void);

uint8_t *pour_map(size_t length);
bool pour_has_windows(void);
