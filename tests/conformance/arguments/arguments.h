/*
 * Calls with odd arguments. A table gives each call's parameters, each a list of values that starts
 * with an ordinary one. A trial makes the call through the preload on a socket under test, and
 * through libc's own function on a twin that no preload has seen, and compares all that follows.
 */
#pragma once

#include "tests/conformance/conformance.h"

#include <limits.h>
#include <stddef.h>

enum state {
    PIPE, /* not a socket at all, with bytes unread */
    UNCONNECTED,
    LISTENING, /* with a connection to accept */
    COLD,      /* connected, with bytes unread, and not shifted */
    SHIFTED,   /* as are all that follow */
    BLOCKING,  /* the others do not block */
    LOADED,    /* with bytes unread */
    SHUT,      /* for writing */
    ENDED,     /* by the peer, with bytes unread */
    STATES,
};

static inline bool is_loaded(enum state state)
{
    return state == PIPE || state == COLD || state == LOADED || state == ENDED;
}

/* clang-format off */
#define TWIN_CALLS(X) \
    X(socket) X(connect) X(accept4) X(write) X(send) X(recv) X(shutdown) X(close) X(poll) X(ioctl) \
    X(fcntl) X(getsockopt) X(setsockopt) X(epoll_create1) X(epoll_ctl) X(epoll_wait)
/* clang-format on */

struct twin {
#define X(name) __typeof__(name) *(name);
    TWIN_CALLS(X)
#undef X
    int fd; /* the subject of the calls */
    int peer;
    int set; /* an epoll set that has `fd` */
    int empty_set;
};

/* Traits of a call or of a value. A trial has those of its call and of all its values. */
enum {
    SENDS = 1 << 0,
    RECEIVES = 1 << 1,
    GIVES_FD = 1 << 2,
    GIVES_LONG = 1 << 3,
    STATELESS = 1 << 4,   /* one state of the socket is enough */
    CHANGES = 1 << 5,     /* if it succeeds, the socket is no longer in its state */
    SPOILS = 1 << 6,      /* likewise, also if it fails */
    ESCAPES = 1 << 7,     /* if it succeeds, it may end the link */
    LEAVES = 1 << 8,      /* the link must end before the outcome can be known */
    FOREVER = 1 << 9,     /* may wait until a signal comes */
    RAW = 1 << 10,        /* only for syscall(): libc's wrapper lacks it, or crashes */
    UNSHIFTED = 1 << 11,  /* a wild pointer, which a link must follow */
    UNREADABLE = 1 << 12, /* a pointer that a sanitizer's own wrapper would follow */
    OPAQUE = 1 << 13,     /* the value that it gives is the socket's own, and no twin's */
    GIVES_NOTHING = 1 << 14,
};

struct value {
    const char *name;
    unsigned traits;
    long number;
    long (*make)(const struct twin *twin, long number); /* if it is more than `number` */
};

#define PARAMETERS 13

struct signature {
    const char *name;
    int number; /* for syscall(), or -1 */
    unsigned traits;
    const struct value *parameters[PARAMETERS]; /* one that is left out is 0 */
    unsigned pivot; /* a parameter whose values are each tried with all others, or 0 */
    void (*assemble)(long *arguments); /* puts those past the sixth where they belong */
};

/* clang-format off */
#define BOTH(call) .name = #call, .number = SYS_##call
#define LIBC(call) .name = #call, .number = -1

#define ONE_OF(...) ((const struct value[]){__VA_ARGS__, {0}})
#define NUMBER_WITH(number, traits) {#number, traits, (long)(number), NULL}
#define NUMBER(number) {#number, 0, (long)(number), NULL}
#define ONLY(number) ONE_OF({#number, 0, (long)(number), NULL})
#define AT(field) {#field, 0, offsetof(struct memory, field), in_memory}
#define TEXT(text) {#text, 0, (long)(text), NULL}
#define NOWHERE {"NULL", UNREADABLE, 0, NULL}
#define FIRST_PAGE(traits) {"(void *)16", UNREADABLE | (traits), 16, NULL}
#define UNMAPPED(traits) {"unmapped", UNREADABLE | (traits), 0, unmapped}
#define SUBJECT {"socket", 0, 0, subject}
#define NO_FDS NUMBER(-1), NUMBER(UNUSED_FD), NUMBER(INT_MAX), NUMBER(INT_MIN)
#define BAD_POINTERS NOWHERE, FIRST_PAGE(0), UNMAPPED(0)
#define WORDS(first, second) \
    {"&{" #first ", " #second "}", 0, (long)(const long[]){first, second}, words_of}
#define TIME(seconds, part, traits) \
    {"{" #seconds ", " #part "}", traits, (long)(const long[]){seconds, part}, time_of}
/* clang-format on */

#define UNKNOWN_BIT 0x10000000
#define UPPER_HALF (1L << 32)
#define LOAD 3000

/* All that arguments point to. Both twins find it at one address and with the same contents. */
struct memory {
    struct iovec pieces[IOV_MAX + 1];
    struct mmsghdr messages[3];
    _Alignas(struct cmsghdr) char control[64];
    struct sockaddr_storage address;
    socklen_t length;
    off_t offset;
    struct timespec time; /* or a timeval */
    sigset_t mask;
    long mask_and_size[2];
    struct epoll_event events[4];
    short revents[4];
    int selected[3];
    long option[64];
    char data[4 * KIB]; /* zeros follow, for more than any call can move */
};

extern struct memory *memory;

/* values.c */
void map_memory(void);
void reset_memory(void);
void *spare_memory(unsigned index); /* for arrays that hold descriptors, and so differ */
long in_memory(const struct twin *twin, long offset);
long unmapped(const struct twin *twin, long unused);
long subject(const struct twin *twin, long upper_half);
long time_of(const struct twin *twin, long pair);
long words_of(const struct twin *twin, long pair);
long length_of(const struct twin *twin, long length);
long address_in(const struct twin *twin, long family); /* -1 for the right one */
long for_this_call(int fd);                            /* closed after the call */

/* Closes those descriptors, takes from `memory` what differs by nature, and digests the offsets. */
uint64_t tidy_after_call(const struct twin *twin, unsigned traits);

extern const struct value sockets[];
extern const struct value addresses[];
extern const struct value address_lengths[];
extern const struct value rooms[];

/* twins.c */
extern struct twin tested_twin;
extern struct twin kernel_twin;
extern union endpoint listening_address;

void prepare_twins(void);
void open_twins(enum state state);
void close_twins(void);
bool twins_keep_link(void); /* or the prospect of one */
bool twins_take_link(void); /* makes them shift if they have not, so they serve no more trials */
int unread_by(const struct twin *twin);

/* Both describe in words: what a socket shows without being changed, and what its peer gets. */
void describe_socket(const struct twin *twin, char *text, size_t size);
void describe_arrival(const struct twin *twin, long sent, char *text, size_t size);

/* Whatever is sent beyond this depends on the depth of buffers. */
#define SHALLOW (8 * (long)KIB)

static inline uint32_t digest_of(uint32_t digest, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        digest = digest * 31 + ((const unsigned char *)bytes)[i];
    return digest;
}

/* trials.c. Prints every difference, and then fails if there was one. */
void compare_calls(const struct signature *calls);

/* arguments_exports.c */
void note_calls(const struct signature *calls);

#define COMPARISON(name, traits, calls)                        \
    __attribute__((constructor)) static void note_##name(void) \
    {                                                          \
        note_calls(calls);                                     \
    }                                                          \
    CASE(name, traits)                                         \
    {                                                          \
        compare_calls(calls);                                  \
    }
