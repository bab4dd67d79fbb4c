#define IN_HARNESS
#include "tests/conformance/harness/stage.h"

#define IN_HARNESS
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

struct options options;
struct stage *stage;
int stage_fd = -1;

static __thread struct mark *own_mark;
static __thread pid_t own_thread;

const char *own_path(void)
{
    static char path[PATH_MAX];

    if (!path[0] && readlink("/proc/self/exe", path, sizeof(path) - 1) < 0)
        FAIL("cannot read /proc/self/exe");
    return path;
}

struct stage *stage_map(int fd)
{
    struct stage *mapped = mmap(NULL, sizeof(*mapped), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (mapped == MAP_FAILED) {
        perror("cannot map the memory of a case");
        exit(2);
    }
    return mapped;
}

static void forget_mark(void)
{
    own_mark = NULL;
}

void stage_enter(int fd)
{
    stage_fd = fd;
    stage = stage_map(fd);
    options = stage->options;
    pthread_atfork(NULL, NULL, forget_mark);
}

/* The case's first thread keeps its place; later ones may take those of earlier ones. */
void mark(const char *file, int line)
{
    if (!own_mark) {
        const unsigned index = stage->mark_count++;

        own_mark = &stage->marks[index ? 1 + (index - 1) % (STAGE_MARKS - 1) : 0];
        own_thread = gettid();
    }
    atomic_store_explicit(&own_mark->thread, own_thread, memory_order_relaxed);
    atomic_store_explicit(&own_mark->file, (intptr_t)file - (intptr_t)mark, memory_order_relaxed);
    atomic_store_explicit(&own_mark->line, line, memory_order_relaxed);
}

void trying(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(stage->trying, sizeof(stage->trying), format, arguments);
    va_end(arguments);
}

void fail(const char *file, int line, const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%s:%d: %s (thread %d)\n", file, line, text, gettid());
    if (stage) {
        stage->failed = true;
        kill(-stage->group, SIGKILL);
    }
    _exit(1);
}

void check_true(bool holds, const char *text, const char *file, int line)
{
    if (!holds)
        fail(file, line, "%s does not hold (errno %s)", text, strerrorname_np(errno));
}

void check_equal(long long got, long long wanted, const char *text, const char *file, int line)
{
    if (got != wanted)
        fail(file, line, "%s is %lld (%#llx), not %lld (%#llx) (errno %s)", text, got, got, wanted,
             wanted, strerrorname_np(errno));
}

void check_error(long long result, int wanted, const char *text, const char *file, int line)
{
    if (result != -1)
        fail(file, line, "%s gave %lld, not %s", text, result, strerrorname_np(wanted));
    if (errno != wanted)
        fail(file, line, "%s gave %s, not %s", text, strerrorname_np(errno),
             strerrorname_np(wanted));
}

int check_success(long result, const char *text, const char *file, int line)
{
    if (result < 0)
        fail(file, line, "%s gave %s", text, strerrorname_np(errno));
    return (int)result;
}

int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void nap_ms(int milliseconds)
{
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};

    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

long sleeps_of(int who)
{
    struct rusage usage;

    MUST(getrusage(who, &usage));
    return usage.ru_nvcsw;
}

int patience_ms(void)
{
    return (int)options.time_limit * 500;
}

void await_more(int64_t since, const char *text, const char *file, int line)
{
    if (now_ms() - since > patience_ms())
        fail(file, line, "waited in vain for %s", text);
    nap_ms(1);
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
    /* SplitMix64 */
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return (value ^ value >> 31) % bound;
}

size_t random_size(uint64_t *state, size_t limit)
{
    const uint64_t bits = random_below(state, 65 - __builtin_clzll(limit));

    return 1 + random_below(state, min_size((size_t)1 << bits, limit));
}
