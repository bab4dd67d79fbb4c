#include "tests/cache/pins.h"

#include "base/clock.h"
#include "base/os/own_fd.h"
#include "event/threads.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SLOTS 512
#define PIECE 32768
#define PATIENCE (10 * SECOND)

/* Far from where the kernel puts things, and where the sanitizers allow it. */
#define FIRST_PLACE ((uintptr_t)0x7e8000000000)
#define PLACE_SIZE ((uintptr_t)64 << 20)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ring {
    int fd;
    int pipe[2];
    struct io_uring_params layout;
    char *queues;
    struct io_uring_sqe *request;
    bool is_taken[SLOTS];
} ring;

static void require(bool holds, const char *what)
{
    if (!holds)
        err(2, "%s", what);
}

static void *map_ring(off_t offset)
{
    void *const part = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd, offset);

    require(part != MAP_FAILED, "mapping the ring");
    return part;
}

static void open_ring(void)
{
    const struct io_uring_rsrc_register table = {.nr = SLOTS, .flags = IORING_RSRC_REGISTER_SPARSE};

    ring = (struct ring){0};
    ring.fd = (int)syscall(SYS_io_uring_setup, 1, &ring.layout);
    require(ring.fd >= 0 && pipe(ring.pipe) == 0, "io_uring_setup");
    require(
        !syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS2, &table, sizeof table),
        "io_uring_register");
    ring.queues = map_ring(IORING_OFF_SQ_RING);
    ring.request = map_ring(IORING_OFF_SQES);
}

static bool set_slot(size_t slot, void *base, size_t length)
{
    const struct iovec buffer = {base, length};
    const struct io_uring_rsrc_update2 update = {
        .offset = (uint32_t)slot, .data = (uintptr_t)&buffer, .nr = 1};

    ring.is_taken[slot] = syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS_UPDATE,
                                  &update, sizeof update) == 1 &&
                          base;
    return ring.is_taken[slot];
}

void *pins_enrol(struct cache *cache, void *base, size_t length, unsigned access, bool is_kept)
{
    struct pins *const pins = CONTAINER_OF(cache, struct pins, cache);

    (void)access;
    (void)is_kept;
    errno = ENOMEM;
    if (pins->longest && length > pins->longest)
        return NULL;
    pthread_mutex_lock(&mutex);
    if (!ring.queues)
        open_ring();

    bool *const slot = memchr(ring.is_taken, false, SLOTS);
    const bool is_pinned = slot && set_slot((size_t)(slot - ring.is_taken), base, length);

    pthread_mutex_unlock(&mutex);
    if (!is_pinned)
        return NULL;
    pins->enrolled++;
    pins->bytes += length;
    return slot;
}

void pins_drop(struct cache *cache, void *region, size_t length)
{
    pthread_mutex_lock(&mutex);
    require(*(bool *)region, "a region is dropped twice");
    set_slot((size_t)((bool *)region - ring.is_taken), NULL, 0);
    pthread_mutex_unlock(&mutex);
    CONTAINER_OF(cache, struct pins, cache)->bytes -= length;
}

static _Atomic uint32_t *ring_word(uint32_t offset)
{
    return (_Atomic uint32_t *)(void *)(ring.queues + offset);
}

static int perform(const struct io_uring_sqe *request)
{
    const struct io_uring_cqe *const answers = (void *)(ring.queues + ring.layout.cq_off.cqes);

    *ring.request = *request;
    ++*ring_word(ring.layout.sq_off.tail);
    for (int fresh = 1; *ring_word(ring.layout.cq_off.head) == *ring_word(ring.layout.cq_off.tail);
         fresh = 0)
        require(syscall(SYS_io_uring_enter, ring.fd, fresh, 1, IORING_ENTER_GETEVENTS, NULL, 0L) >=
                    0,
                "io_uring_enter");
    return answers[(*ring_word(ring.layout.cq_off.head))++ % ring.layout.cq_entries].res;
}

static bool shows_piece(const bool *slot, const char *base, size_t length)
{
    static char seen[PIECE];
    const struct io_uring_sqe request = {.opcode = IORING_OP_WRITE_FIXED,
                                         .fd = ring.pipe[1],
                                         .addr = (uintptr_t)base,
                                         .len = (uint32_t)length,
                                         .buf_index = (uint16_t)(slot - ring.is_taken)};

    return perform(&request) == (int)length &&
           read(ring.pipe[0], seen, length) == (ssize_t)length && memcmp(seen, base, length) == 0;
}

bool pins_advise(const char *base, size_t length, int advice)
{
    const struct io_uring_sqe request = {.opcode = IORING_OP_MADVISE,
                                         .addr = (uintptr_t)base,
                                         .len = (uint32_t)length,
                                         .fadvise_advice = (uint32_t)advice};

    pthread_mutex_lock(&mutex);

    const int result = perform(&request);

    pthread_mutex_unlock(&mutex);
    return result == 0;
}

bool pins_show(const struct cached *entry, const char *base, size_t length)
{
    bool is_same = true;

    pthread_mutex_lock(&mutex);
    for (size_t done = 0; done < length && is_same; done += PIECE)
        is_same = shows_piece(entry->region, base + done, min_size(length - done, PIECE));
    pthread_mutex_unlock(&mutex);
    return is_same;
}

enum outcome pins_use(struct pins *pins, char *base, size_t length)
{
    bool was_hit;
    struct cached *const entry = cache_take(&pins->cache, base, length, 0, &was_hit);

    if (!entry)
        return FAILED;

    const bool is_true = pins_show(entry, base, length);

    cache_give(entry);
    return !is_true ? STALE : was_hit ? HIT : MISS;
}

bool pins_warm(struct pins *pins, char *base, size_t length)
{
    const uint64_t deadline = clock_now() + PATIENCE;
    enum outcome outcome;

    while ((outcome = pins_use(pins, base, length)) == MISS && clock_now() < deadline)
        usleep(200);
    return outcome == HIT;
}

bool pins_finish(struct pins *pins)
{
    cache_clear(&pins->cache);
    return threads_await_none(clock_now() + PATIENCE) && pins->bytes == 0 && own_fd_next(0) < 0;
}

void pins_fill(char *base, size_t length)
{
    static _Atomic uint64_t serial;

    for (size_t at = 0; at < length; at += PAGE)
        memcpy(base + at, &(uint64_t){++serial}, sizeof(uint64_t));
}

char *pins_map(size_t length)
{
    static _Atomic uintptr_t places;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    void *const place = (void *)(FIRST_PLACE + places++ * PLACE_SIZE);
    char *const base = mmap(place, length, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

    require(base == place, "mmap");
    pins_fill(base, length);
    return base;
}

void pins_unmap(char *base)
{
    munmap(base, PLACE_SIZE);
}

bool pins_in_child(bool (*work)(void))
{
    const pid_t child = fork();
    int status;

    if (child == 0) {
        alarm(60);
        threads_after_fork();
        cache_after_fork();
        open_ring();
        _exit(work() ? 0 : 1);
    }
    return waitpid(child, &status, 0) == child && status == 0;
}
