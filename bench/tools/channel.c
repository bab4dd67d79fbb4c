#include "bench/tools/channel.h"

#include "base/copy.h"
#include "bench/tools/tool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define RING_MAX ((size_t)4 << 20)
#define RING_STEP ((size_t)32 * 1024)

struct ring {
    _Alignas(2 * CACHE_LINE) _Atomic uint64_t written;
    _Alignas(2 * CACHE_LINE) _Atomic uint64_t read;
    _Alignas(4096) char bytes[RING_MAX];
};

static int listener;
static int connection;

static size_t ring_size;
static bool past_cache;
static struct ring *rings;
static struct ring *out;
static struct ring *in;
static uint64_t sent;
static uint64_t released;
static uint64_t arrived;
static uint64_t consumed;

static void prepare_tcp(void)
{
    listener = listen_anywhere(AF_INET);
}

static void prepare_unix(void)
{
    listener = listen_anywhere(AF_UNIX);
}

static void join_socket(bool child)
{
    connection = child ? accept_from(listener) : connect_to(listener);
}

static void send_on_socket(const char *bytes, size_t length)
{
    send_all(connection, bytes, length);
}

static void receive_on_socket(char *bytes, size_t length)
{
    MUST(receive_all(connection, bytes, length));
}

void shape_rings(struct ring_shape shape)
{
    ring_size = shape.size;
    past_cache = shape.uncached;
    MUST(ring_size >= 2 * RING_STEP && ring_size <= RING_MAX && (ring_size & (ring_size - 1)) == 0);
}

static void prepare_rings(void)
{
    rings =
        mmap(NULL, 2 * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(rings != MAP_FAILED);
}

/* Two ends that never sleep would crawl if the scheduler left them on one core. */
static void pin_to_nth_core(int nth)
{
    cpu_set_t cores;

    MUST(sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) >= 2);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && nth-- != 0)
            CPU_CLR(core, &cores);
    MUST(sched_setaffinity(0, sizeof cores, &cores) == 0);
}

static void join_rings(bool child)
{
    pin_to_nth_core(child);
    out = &rings[child];
    in = &rings[!child];
    memset(out->bytes, 0, RING_MAX); /* a short run must not be one of page faults */
}

static size_t place_of(uint64_t offset)
{
    return offset & (ring_size - 1);
}

/* Between cores that share no cache, a line is read sooner from memory than from the other core. */
static void copy_to_ring(char *to, const char *from, size_t length)
{
#ifdef __SSE2__
    if (past_cache && ((uintptr_t)to | length) % CACHE_LINE == 0) {
        for (size_t i = 0; i < length; i += sizeof(__m128i))
            _mm_stream_si128((void *)(to + i), _mm_loadu_si128((const void *)(from + i)));
        _mm_sfence();
        return;
    }
#endif
    copy_payload(to, from, length);
}

static size_t step_at(uint64_t offset, size_t length)
{
    return min_size(min_size(length, RING_STEP), ring_size - place_of(offset));
}

static uint64_t await_beyond(_Atomic uint64_t *counter, uint64_t value)
{
    uint64_t seen;

    while ((seen = atomic_load_explicit(counter, memory_order_acquire)) <= value)
        cpu_relax();
    return seen;
}

static void send_on_ring(const char *bytes, size_t length)
{
    for (size_t step; length > 0; bytes += step, length -= step) {
        step = step_at(sent, length);
        if (sent + step - released > ring_size)
            released = await_beyond(&out->read, sent + step - ring_size - 1);
        copy_to_ring(out->bytes + place_of(sent), bytes, step);
        sent += step;
        atomic_store_explicit(&out->written, sent, memory_order_release);
    }
}

static void receive_on_ring(char *bytes, size_t length)
{
    for (size_t step; length > 0; bytes += step, length -= step) {
        if (arrived == consumed)
            arrived = await_beyond(&in->written, consumed);
        step = min_size(step_at(consumed, length), (size_t)(arrived - consumed));
        copy_payload(bytes, in->bytes + place_of(consumed), step);
        consumed += step;

        /* A writer that waits for room would otherwise take this line away at every message. */
        if (consumed % RING_STEP < step)
            atomic_store_explicit(&in->read, consumed, memory_order_release);
    }
}

static void send_on_line(const char *bytes, size_t length)
{
    (void)length;
    atomic_store_explicit(&out->written, ++sent << 8 | (uint8_t)*bytes, memory_order_release);
}

static void receive_on_line(char *bytes, size_t length)
{
    (void)length;
    *bytes = (char)await_beyond(&in->written, consumed++ << 8 | UINT8_MAX);
}

const struct channel tcp_channel = {prepare_tcp, join_socket, send_on_socket, receive_on_socket};
const struct channel unix_channel = {prepare_unix, join_socket, send_on_socket, receive_on_socket};
const struct channel ring_channel = {prepare_rings, join_rings, send_on_ring, receive_on_ring};
const struct channel line_channel = {prepare_rings, join_rings, send_on_line, receive_on_line};
