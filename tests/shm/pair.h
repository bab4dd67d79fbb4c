/* Two ends of a shared-memory link in one process, made without a meeting. */
#pragma once

#include "shm/ring_link.h"

struct pair {
    struct link *caller;
    struct link *listener;
    struct shm_region pages; /* a third mapping, through which a test plays a bad peer */
};

/* Ends the test program if `condition`, which is not what is being tested, does not hold. */
#define REQUIRE(condition) \
    ((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
_Noreturn void requirement_failed(const char *condition, const char *file, int line);

struct pair pair_open(uint32_t window);

/* Skips an end that is NULL. */
void pair_close(struct pair *pair);

struct shm_end *pair_end(const struct pair *pair, enum shm_side side);

/* The byte that every test's stream has at `offset`. */
char pattern_at(uint64_t offset);
bool pattern_matches(const char *bytes, size_t length, uint64_t offset);

/* Offers the next `length` bytes of the pattern, and returns how many were accepted. */
size_t pattern_send(struct link *link, size_t length);

/* Takes up to `length` bytes, and returns how many; SIZE_MAX if they are not the pattern's. */
size_t pattern_receive(struct link *link, size_t length, enum link_take take);

bool is_readable(int fd, int timeout_ms);
size_t count_descriptors(void);
size_t count_link_mappings(void);
