/* Writes the pattern, checks it on arrival, and waits for it. */
#define IN_HARNESS
#include "tests/conformance/harness/ends.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

/* A prime, so that no buffer's size is a multiple of it. */
#define PERIOD 65521
#define STACK_BUFFER (16 * KIB)

static char pattern[PERIOD];

__attribute__((constructor)) static void make_pattern(void)
{
    uint64_t state = 0;

    for (size_t i = 0; i < PERIOD; i++)
        pattern[i] = (char)random_below(&state, 256);
}

void next_bytes(const struct end *end, void *buffer, size_t size)
{
    for (size_t done = 0, run; done < size; done += run) {
        const size_t from = (end->sent + done) % PERIOD;

        run = min_size(size - done, PERIOD - from);
        memcpy((char *)buffer + done, pattern + from, run);
    }
}

void check_bytes(const struct end *end, const void *buffer, size_t size)
{
    const char *bytes = buffer;

    for (size_t done = 0, run; done < size; done += run) {
        const size_t from = (end->received + done) % PERIOD;
        size_t good = 0;

        run = min_size(size - done, PERIOD - from);
        if (memcmp(bytes + done, pattern + from, run) == 0)
            continue;
        while (good < run && bytes[done + good] == pattern[from + good])
            good++;
        FAIL("wrong byte at %zu of the %zu just read, with %zu sent and not read before",
             done + good, size, unread(end));
    }
}

ssize_t gave(struct end *end, ssize_t result)
{
    if (result > 0)
        end->sent += result;
    return result;
}

ssize_t took(struct end *end, const void *buffer, ssize_t result)
{
    if (result > 0) {
        check_bytes(end, buffer, result);
        end->received += result;
    }
    return result;
}

size_t unread(const struct end *end)
{
    return other_end(end)->sent - end->received;
}

char *map_buffer(size_t size)
{
    char *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(buffer != MAP_FAILED);
    return buffer;
}

ssize_t send_once(struct end *end, size_t size, int flags)
{
    char small[STACK_BUFFER];
    char *buffer = size > sizeof(small) ? map_buffer(size) : small;

    next_bytes(end, buffer, size);

    const ssize_t result = gave(end, send(end->fd, buffer, size, flags));

    /* A link that still read the buffer now would deliver wrong bytes. */
    explicit_bzero(buffer, result > 0 ? result : 0);
    if (buffer != small)
        munmap(buffer, size);
    return result;
}

ssize_t recv_once(struct end *end, size_t size, int flags)
{
    char small[STACK_BUFFER];
    char *buffer = size > sizeof(small) ? map_buffer(size) : small;
    const ssize_t result = recv(end->fd, buffer, size, flags);

    CHECK(result <= (ssize_t)size);
    if (result > 0 && !(flags & MSG_TRUNC))
        check_bytes(end, buffer, result);
    if (result > 0 && !(flags & MSG_PEEK))
        end->received += result;
    if (buffer != small)
        munmap(buffer, size);
    return result;
}

void put(struct end *end, size_t size)
{
    EQUAL(send_once(end, size, 0), size);
}

void get(struct end *end, size_t size)
{
    while (size > 0) {
        const ssize_t result = recv_once(end, min_size(size, 4 * MIB), 0);

        if (result < 0 && errno == EAGAIN)
            await_event(end, POLLIN);
        else if (result <= 0)
            FAIL("%s with %zu bytes to come", result ? strerrorname_np(errno) : "EOF", size);
        else
            size -= result;
    }
}

void get_unread(struct end *end, size_t unused)
{
    (void)unused;
    get(end, unread(end));
}

void get_eof(struct end *end, size_t unused)
{
    get_unread(end, unused);
    await_event(end, POLLIN);
    EQUAL(recv_once(end, 1, 0), 0);
}

static void send_until_refused(struct end *end)
{
    while (send_once(end, STACK_BUFFER, MSG_DONTWAIT) > 0)
        continue;
    EQUAL(errno, EAGAIN);
}

/* Credits and reports of earlier reads may come at any time, so silence does not show it full. */
static void fill_rdma_window(struct end *end)
{
    AWAIT((send_until_refused(end), unread(other_end(end)) >= window_size()));
}

void fill(struct end *end, size_t unused)
{
    struct pollfd room = {end->fd, POLLOUT, 0};

    (void)unused;
    set_option(end->fd, SOL_SOCKET, SO_SNDBUF, 512 * KIB);
    if (options.carrier == CARRIER_RDMA)
        fill_rdma_window(end);
    do
        send_until_refused(end);
    while (MUST(poll(&room, 1, QUIET_MS)) > 0 || send_once(end, STACK_BUFFER, MSG_DONTWAIT) > 0);
    /* Else a late acknowledgement could make room in the kernel's buffer again. */
    set_option(end->fd, SOL_SOCKET, SO_SNDBUF, 96 * KIB);
}

void shut(struct end *end, size_t how)
{
    MUST(shutdown(end->fd, (int)how));
}

void exchange(struct pair pair)
{
    put(pair.near, 64);
    get_unread(pair.far, 0);
    put(pair.far, 64);
    get_unread(pair.near, 0);
}

int events_now(const struct end *end)
{
    struct pollfd watched = {end->fd, ALL_EVENTS, 0};
    const int count = MUST(poll(&watched, 1, 0));

    EQUAL(count, watched.revents != 0);
    return watched.revents;
}

int queued(const struct end *end, unsigned long request)
{
    int count = -1;

    MUST(ioctl(end->fd, request, &count));
    return count;
}

void await_event(struct end *end, size_t event)
{
    struct pollfd watched = {end->fd, (short)event, 0};
    const int64_t since = now_ms();

    while (!(watched.revents & event)) {
        /* An event that only shows when the time is up has lost its wake-up. */
        MUST(poll(&watched, 1, patience_ms()));
        if (now_ms() - since >= patience_ms())
            FAIL("poll waited in vain for %#zx; now it gives %#x", event, events_now(end));
    }
}

void await_unread(struct end *end, size_t unused)
{
    (void)unused;
    AWAIT((size_t)queued(end, FIONREAD) == unread(end));
}

void deliver(struct end *from, size_t size)
{
    put(from, size);
    await_unread(other_end(from), 0);
}
