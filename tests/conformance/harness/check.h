/* How a case is declared, and how it fails. A failure in any of its processes ends them all. */
#pragma once

#include "base/compiler.h"
#include "base/record.h"
#include "tests/conformance/harness/compat.h"

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    THREADS = 1,    /* worth running under a race detector */
    PROCESSES = 2,  /* links cross from one process to another */
    SIGNALS = 4,    /* handlers run inside blocked calls */
    SHUNT_ONLY = 8, /* the kernel has no answer to compare with */
    LIMITS = 16,    /* takes away what a sanitizer's runtime needs too */
    RDMA_ONLY = 32,
    SLOW = 64,      /* one of many variants, which are too slow under emulation for every run */
    NATIVE = 128,   /* counts on a speed that emulation and sanitizers do not have */
    SHM_ONLY = 256, /* does not hold on RDMA; the kernel still runs it */
};

struct test_case {
    const char *file;
    int line;
    const char *name;
    void (*body)(void);
    unsigned traits;
    const char *settings; /* NAME=VALUE words for its environment, or NULL */
};

void case_register(const struct test_case *test);

#define CASE_WITH(name, traits, settings)                                                         \
    static void name(void);                                                                       \
    __attribute__((constructor)) static void register_##name(void)                                \
    {                                                                                             \
        static const struct test_case test = {__FILE__, __LINE__, #name, name, traits, settings}; \
        case_register(&test);                                                                     \
    }                                                                                             \
    static void name(void)

/*
 * Cases run with a long stall timeout, so that a busy machine sends no connection back. An empty
 * value unsets a variable, so this one gives a case the product's own timeout.
 */
#define STALL_VARIABLE "SHUNT_STALL_TIMEOUT_MS"
#define DEFAULT_STALL STALL_VARIABLE "="

#define CASE(name, traits) CASE_WITH(name, traits, NULL)

struct options {
    enum carrier carrier; /* the one that must take the bytes */
    union endpoint address;
    uint64_t seed;
    unsigned time_limit; /* seconds for one case */
    unsigned count;      /* of rounds or connections, where a case has them; 0 for its default */
};

/* The same in every process of a case, also after exec. */
extern struct options options;

__attribute__((noreturn, format(printf, 3, 4))) void fail(const char *file, int line,
                                                          const char *format, ...);

/* Notes how far this thread has come, for when a helper fails or the case hangs. */
void mark(const char *file, int line);

/* Names the row of a table that the case is trying, for the same purpose. */
__attribute__((format(printf, 1, 2))) void trying(const char *format, ...);

#ifdef IN_HARNESS
#define MARKED(call) call
#else
#define MARKED(call) (mark(__FILE__, __LINE__), call)
#endif

void check_true(bool holds, const char *text, const char *file, int line);
void check_equal(long long got, long long wanted, const char *text, const char *file, int line);
void check_error(long long result, int wanted, const char *text, const char *file, int line);
int check_success(long result, const char *text, const char *file, int line);

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) MARKED(check_true(condition, #condition, __FILE__, __LINE__))
#define EQUAL(got, wanted) \
    MARKED(check_equal((long long)(got), (long long)(wanted), #got, __FILE__, __LINE__))
#define FAILS(call, error) MARKED(check_error(call, error, #call, __FILE__, __LINE__))

/* Gives the call's result, which must not be negative. */
#define MUST(call) MARKED(check_success(call, #call, __FILE__, __LINE__))

/* For states that no call can wait for. Fails when half of the case's time limit has passed. */
#define AWAIT(condition)                                              \
    for (const int64_t await_began = MARKED(now_ms()); !(condition);) \
    await_more(await_began, #condition, __FILE__, __LINE__)

void await_more(int64_t since, const char *text, const char *file, int line);
int patience_ms(void);
int64_t now_ms(void);
void nap_ms(int milliseconds);
long sleeps_of(int who); /* voluntary context switches, of RUSAGE_SELF or RUSAGE_THREAD */

/* How long a case watches to see that nothing happens. */
#define QUIET_MS 30

static inline bool on_link(void)
{
    return options.carrier != CARRIER_TCP;
}

static inline unsigned count_or(unsigned usual)
{
    return options.count ? options.count : usual;
}

/* A number below `bound`, from a sequence that depends only on the first value of `state`. */
uint64_t random_below(uint64_t *state, uint64_t bound);

/* From 1 to `limit`, with each order of magnitude as likely as any other. */
size_t random_size(uint64_t *state, size_t limit);
