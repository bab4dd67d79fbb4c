/*
 * Two ends of a shared-memory channel in one process, made without a handshake. A test that uses
 * them runs on the service thread, so no task runs unless the test calls pair_serve().
 */
#pragma once

#include "shm/channel.h"
#include "shm/peer.h"

/* What a socket is to a channel. */
struct holder {
    struct task task;
    struct lock lock;
    struct handshake_request request;
};

struct pair {
    struct channel *caller;
    struct channel *listener;
    struct shm_peer *peers[2]; /* by enum shm_side, as are the holders */
    struct holder *holders;
    struct shm_slot *slot; /* through which a test plays a bad peer */
    struct shm_offer offer;
    bool is_first;
};

/* Ends the test program if `condition`, which is not what is being tested, does not hold. */
#define REQUIRE(condition) \
    ((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
_Noreturn void requirement_failed(const char *condition, const char *file, int line);

/* On new peers, which go when it is closed. */
struct pair pair_open(uint32_t window);

/* Another on the same peers. pair_add() is the other two. An end for which there is no room is
 * NULL. */
struct pair pair_add(const struct pair *first);
struct pair pair_offer(const struct pair *first);
bool pair_accept(struct pair *pair);

void pair_destroy_end(struct channel **end);

/* Skips an end that is NULL. */
void pair_close(struct pair *pair);

struct shm_end *pair_end(const struct pair *pair, enum shm_side side);

/* Runs one peer's task, or both. */
void pair_serve_side(const struct pair *pair, enum shm_side side);
void pair_serve(const struct pair *pair);

/* As if the time for sweeping and trimming had come. */
void pair_keep_house(const struct pair *pair);

/* Serves the channel's peer, and tells whether the channel's task was woken since the last call. */
bool was_woken(struct channel *channel);

/* Of the caller's mapping, past the header. */
size_t resident_bytes(const struct pair *pair);

/* Runs `work` on the service thread, and waits for it. */
void on_service(void (*work)(void *argument), void *argument);

/* UNIT_MAIN() on the service thread. */
#define SERVICE_MAIN(...)                                       \
    static int status;                                          \
    static void run_tests(void *arguments)                      \
    {                                                           \
        const struct unit_test tests[] = {__VA_ARGS__};         \
        char **const argv = arguments;                          \
        int argc = 0;                                           \
        while (argv[argc])                                      \
            argc++;                                             \
        status = unit_main(tests, COUNT_OF(tests), argc, argv); \
    }                                                           \
    int main(int argc, char **argv)                             \
    {                                                           \
        (void)argc;                                             \
        on_service(run_tests, argv);                            \
        return status;                                          \
    }

/* The byte that every test's stream has at `offset`. */
char pattern_at(uint64_t offset);
bool pattern_matches(const char *bytes, size_t length, uint64_t offset);

/* Offers the next `length` bytes of the pattern, and returns how many were accepted. */
size_t pattern_send(struct channel *channel, size_t length);

/* Takes up to `length` bytes, and returns how many; SIZE_MAX if they are not the pattern's. */
size_t pattern_receive(struct channel *channel, size_t length, enum channel_take take);

/* Takes in what has arrived, and consumes up to `length` bytes of it. */
size_t pattern_take(struct channel *channel, size_t length);
bool carries(struct channel *from, struct channel *to, size_t length);

/* Sleeps on `lane`, or else on the futex, unless `wants` is met. False if a wake-up was lost. */
bool doze_until(struct channel *channel, unsigned wants, struct lane *lane);

bool is_readable(int fd, int timeout_ms);
size_t count_descriptors(void);
size_t count_ring_mappings(void);
