#include "zcopy/watch.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/os/own_fd.h"
#include "base/os/signals.h"
#include "base/sys.h"
#include "event/threads.h"

#include <errno.h>
#include <limits.h>
#include <linux/userfaultfd.h>
#include <sys/prctl.h>

/* Old headers lack these. A kernel that does refuses them, and then nothing is watched. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFDIO_CONTINUE
struct uffdio_continue {
    struct uffdio_range range;
    uint64_t mode;
    int64_t mapped;
};
#define UFFDIO_CONTINUE _IOWR(UFFDIO, 0x07, struct uffdio_continue)
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define MOST_SPANS 128
#define START_PATIENCE (20 * MILLISECOND)
#define DRAIN_PATIENCE (2 * SECOND)
#define START_COST (100 * MICROSECOND)
#define LONGEST_REST SECOND

/* A watch is followed by a rest of this many times its cost, for programs that end each at once. */
#define REST_FACTOR 30

enum state {
    IDLE,
    STARTING,
    DRAINING, /* nothing is watched any more */
    RUNNING,
    ENDING
};

enum sight {
    WATCHED,   /* the span lies in one mapping, which a userfaultfd has */
    UNWATCHED, /* it does not */
    CHANGING   /* a call has begun to change watched memory, and has not heard from the reader */
};

struct watch {
    _Atomic uint32_t state;
    _Atomic uint32_t guests; /* threads between enter() and leave() */
    _Atomic uint32_t pauses; /* calls that are mapping memory */
    _Atomic bool should_end;
    _Atomic bool is_forbidden;
    _Atomic uint64_t generation;
    _Atomic uint64_t rests_until;
    _Atomic uintptr_t unfit_start; /* the last mapping that could not be watched; only a hint */
    _Atomic uintptr_t unfit_end;
    _Atomic uint64_t unfit_until;
    int events;
    int maps;
    int bell;
    struct lock adding; /* only tried, by guests */
    size_t span_count;
    struct span spans[MOST_SPANS];
};

static struct watch watch = {.events = -1, .maps = -1, .bell = -1};

static void set_state(enum state state)
{
    watch.state = state;
    futex_wake(&watch.state, INT_MAX);
}

static void leave(void)
{
    if (--watch.guests == 0 && watch.state == ENDING)
        futex_wake(&watch.guests, 1);
}

/* Keeps the descriptors open. The reader waits for a guest, so it may not block or free memory. */
static bool enter(void)
{
    if (watch.state != RUNNING)
        return false;
    watch.guests++;
    if (watch.state == RUNNING)
        return true;
    leave();
    return false;
}

/* Anonymous memory has no minor faults to continue from, but the kernel finds that out last. */
static enum sight look_at(struct span span)
{
    struct uffdio_continue request = {.range = {span.start, span_length(span)}};

    errno = 0;
    sys_ioctl(watch.events, UFFDIO_CONTINUE, &request);
    return errno == EINVAL ? WATCHED : errno == EAGAIN ? CHANGING : UNWATCHED;
}

/* Changes nothing if the span is ours already, and fails if another userfaultfd has it. */
static bool claim(struct span span)
{
    struct uffdio_register request = {.range = {span.start, span_length(span)},
                                      .mode = UFFDIO_REGISTER_MODE_WP};

    return sys_ioctl(watch.events, UFFDIO_REGISTER, &request) == 0;
}

static void try_to_claim(struct span span)
{
    claim(span);
}

/* Some kernels would let us take a mapping from the program's own userfaultfd. */
static void release(struct span span)
{
    struct uffdio_range range = {span.start, span_length(span)};

    if (claim(span))
        sys_ioctl(watch.events, UFFDIO_UNREGISTER, &range);
}

static void release_moved(const struct uffd_msg *event)
{
    const struct span moved = {event->arg.remap.to, event->arg.remap.to + event->arg.remap.len};

    if (event->event == UFFD_EVENT_REMAP)
        mapping_each(watch.maps, moved, release);
}

static void close_one(int *fd)
{
    const int old = *fd;

    *fd = -1;
    own_fd_close(old);
}

static void close_descriptors(void)
{
    close_one(&watch.events);
    close_one(&watch.maps);
    close_one(&watch.bell);
}

/*
 * Lets every call go on that waits for the reader, or is about to. An mremap() that fails late can
 * leave the kernel's count of such calls too high for good.
 */
static void drain(void)
{
    struct pollfd events = {.fd = watch.events, .events = POLLIN};
    const uint64_t deadline = clock_now() + DRAIN_PATIENCE;
    struct uffd_msg event;

    for (bool is_late = false; !is_late && look_at((struct span){0}) == CHANGING;) {
        /* Nothing tells when a caller that has been answered has run again. */
        struct timespec moment = {.tv_nsec = 100 * MICROSECOND};

        if (sys_read(watch.events, &event, sizeof event) == sizeof event) {
            release_moved(&event);
        } else if (sys_call(SYS_ppoll, &events, 1L, &moment, NULL, 0L) == 0) {
            set_state(DRAINING);
            is_late = clock_now() > deadline;
        }
    }
}

/*
 * The first event ends the watch, and its caller waits until all is as if there had been none: a
 * piece that MAP_FIXED has replaced can merge with the rest only until it is touched. Closing would
 * do all this, unless a child holds the descriptor too.
 */
static void read_events(void *unused)
{
    struct pollfd fds[] = {{.fd = watch.events, .events = POLLIN},
                           {.fd = watch.bell, .events = POLLIN}};

    (void)unused;
    set_state(RUNNING);
    while (!watch.should_end && sys_call(SYS_ppoll, fds, COUNT_OF(fds), NULL, NULL, 0L) < 0 &&
           errno == EINTR)
        ;
    watch.state = ENDING;
    for (uint32_t guests; (guests = watch.guests) > 0;)
        futex_wait(&watch.guests, guests, NEVER);
    watch.generation++;

    const uint64_t began = clock_now();

    for (size_t i = 0; i < watch.span_count; i++)
        mapping_each(watch.maps, watch.spans[i], release);

    const uint64_t cost = START_COST + clock_now() - began;

    drain();
    close_descriptors();
    watch.span_count = 0;
    watch.rests_until = clock_now() + clock_earlier(REST_FACTOR * cost, LONGEST_REST);
    set_state(IDLE);
}

static bool open_descriptors(void)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_UNMAP |
                                         UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE};

    watch.events =
        own_fd_adopt((int)sys_call(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
    watch.maps = own_fd_adopt(mapping_open());
    watch.bell = own_fd_adopt(sys_eventfd());
    return watch.maps >= 0 && watch.bell >= 0 && sys_ioctl(watch.events, UFFDIO_API, &api) == 0;
}

/* Nothing is claimed before the reader runs, since a new thread may have to wait for a lock. */
static void start(struct span span)
{
    const uint64_t deadline = clock_now() + START_PATIENCE;
    uint32_t expected = IDLE;

    if (!atomic_compare_exchange_strong(&watch.state, &expected, STARTING))
        return;
    watch.should_end = false;
    if (watch.is_forbidden || !open_descriptors() || look_at(span) != UNWATCHED ||
        !threads_start(read_events, NULL)) {
        close_descriptors();
        watch.rests_until = clock_now() + LONGEST_REST;
        set_state(IDLE);
    }
    while (watch.state == STARTING && clock_now() < deadline)
        futex_wait(&watch.state, STARTING, deadline);
}

/* A new thread takes malloc(), which a handler may have interrupted. */
static bool may_start(void)
{
    if (watch.state != IDLE || watch.is_forbidden || watch.pauses > 0 ||
        clock_now() < watch.rests_until || !own_fd_are_plentiful() || signals_in_handler())
        return false;
    if (sys_call(SYS_prctl, PR_GET_SECCOMP, 0L, 0L, 0L, 0L) != 0)
        watch.is_forbidden = true;
    return !watch.is_forbidden;
}

static bool is_resident(struct span span)
{
    const uintptr_t page_size = (uintptr_t)getpagesize();
    unsigned char pages[1024];

    for (uintptr_t at = span.start; at < span.end; at += sizeof pages * page_size) {
        const size_t count = min_size((span.end - at) / page_size, sizeof pages);
        unsigned char all = sys_call(SYS_mincore, at, count * page_size, pages) == 0;

        for (size_t i = 0; all && i < count; i++)
            all &= pages[i];
        if (!all)
            return false;
    }
    return true;
}

/* The span lies in one mapping, so its first page speaks for all. */
static bool is_writable(struct span span)
{
    return sys_madvise(span_base(span), 1, MADV_POPULATE_WRITE) == 0;
}

/* A page that was dropped with no event is either absent, or came back by a fault. */
uint64_t watch_stamp(struct span span)
{
    struct rusage usage;

    if (!enter())
        return WATCH_UNSURE;

    const bool is_watched = look_at(span) == WATCHED;
    const uint64_t generation = watch.generation;

    leave();
    if (!is_watched || !is_resident(span) || !is_writable(span) ||
        sys_call(SYS_getrusage, RUSAGE_SELF, &usage) != 0)
        return WATCH_UNSURE;
    return generation + (uint64_t)usage.ru_minflt + (uint64_t)usage.ru_majflt;
}

/* Whether `span` can be watched, and what must be claimed for that. */
static bool survey(int maps, struct span span, struct span *whole)
{
    struct mapping mapping;

    if (!mapping_find(maps, span.start, &mapping))
        return false;
    if (!mapping.is_private_anonymous) {
        watch.unfit_start = mapping.span.start;
        watch.unfit_end = mapping.span.end;
        watch.unfit_until = clock_now() + LONGEST_REST;
    }
    *whole = mapping.span;
    return mapping.is_private_anonymous && mapping.is_writable && span_covers(mapping.span, span) &&
           is_resident(span) && mapping_widen(maps, whole);
}

static bool is_worth_a_start(struct span span)
{
    const int maps = mapping_open();
    struct span whole;

    if (maps < 0)
        return false;
    errno = 0;

    const bool is_fit = survey(maps, span, &whole);

    if (errno == ENOTTY)
        watch.is_forbidden = true;
    sys_close(maps);
    return is_fit;
}

/* A new generation comes first: what is claimed now may stand where something older was. */
static void widen_watch(struct span span)
{
    struct span whole;

    if (watch.pauses > 0 || !lock_try(&watch.adding))
        return;
    if (watch.span_count == MOST_SPANS) {
        sys_eventfd_ring(watch.bell);
    } else if (survey(watch.maps, span, &whole)) {
        watch.generation++;
        watch.spans[watch.span_count++] = whole;
        mapping_each(watch.maps, whole, try_to_claim);
    }
    lock_release(&watch.adding);
}

uint64_t watch_add(struct span span)
{
    if (span_covers((struct span){watch.unfit_start, watch.unfit_end}, span) &&
        clock_now() < watch.unfit_until)
        return WATCH_UNSURE;
    if (may_start() && is_worth_a_start(span))
        start(span);
    if (!enter())
        return WATCH_UNSURE;
    if (look_at(span) == UNWATCHED)
        widen_watch(span);

    const bool is_ours = look_at(span) == WATCHED && claim(span);

    leave();
    return is_ours ? watch_stamp(span) : WATCH_UNSURE;
}

void watch_end(void)
{
    watch.should_end = true;
    if (!enter())
        return;
    sys_eventfd_ring(watch.bell);
    leave();
}

static void await_end(enum state latest)
{
    const uint64_t deadline = clock_now() + SECOND;

    for (uint32_t state; (state = watch.state) > latest && clock_now() < deadline;) {
        watch_end();
        futex_wait(&watch.state, state, deadline);
    }
}

void watch_forbid(void)
{
    watch.is_forbidden = true;
    await_end(IDLE);
}

/* One that is starting has claimed nothing yet, and may be waiting for the caller's malloc(). */
bool watch_pause(void)
{
    watch.pauses++;
    return watch.state > DRAINING;
}

void watch_await_end(void)
{
    await_end(DRAINING);
}

void watch_resume(void)
{
    watch.pauses--;
}

void watch_after_fork(void)
{
    const bool is_forbidden = watch.is_forbidden;

    close_descriptors();
    watch = (struct watch){.is_forbidden = is_forbidden, .events = -1, .maps = -1, .bell = -1};
}
