#include "socket/core/forecast.h"

#include "base/sys.h"

#define PORT_BITS 9
#define PORTS (1 << PORT_BITS)

/* 2^64 over the golden ratio: the top bits of a product depend on all of the key's. */
#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

/* Work is counted in calls. A channel saves about as much on so many bytes as on a call. */
#define BYTES_PER_CALL 131072

/* What must still be to come, for a shift and the closing of its channel to pay. */
#define PAYBACK 96

/* Any more would only make a port slow to unlearn. */
#define MOST_WORK (4 * PAYBACK)

/* An early shift that is in vain costs twice what one saves that pays. */
#define CONVINCING_STREAK 8

/* Each early connection takes one off until it ends, so those that stay open use it up. */
#define LONGEST_STREAK (2 * CONVINCING_STREAK)

/* These are only hints, so races do no harm. */
struct port {
    _Atomic uint64_t key;
    _Atomic uint32_t typical; /* work */
    _Atomic uint32_t streak;  /* a client's connections in a row that have repaid their shift */
};

static struct port *ports;

void forecast_start(void)
{
    ports = sys_map(PORTS * sizeof *ports, MAP_SHARED);
}

/* A server's own address would cost a system call, so it only tells loopback from the rest. */
static uint64_t key_of(const struct socket *sock)
{
    const union endpoint *peer = &sock->stats.own.peer;

    if (sock->stats.own.accepted)
        return (uint64_t)endpoint_is_loopback(peer) << 16 | sock->traits.port;

    const uint32_t host =
        peer->any.sa_family == AF_INET ? peer->v4.sin_addr.s_addr : peer->v6.sin6_addr.s6_addr32[3];

    return (uint64_t)host << 16 | endpoint_port(peer);
}

static struct port *place_of(const struct socket *sock)
{
    const size_t pair = key_of(sock) * HASH_FACTOR >> (64 - PORT_BITS) & ~(size_t)1;

    return &ports[pair + sock->stats.own.accepted];
}

/* NULL if nothing is known. */
static struct port *port_of(const struct socket *sock)
{
    return ports && place_of(sock)->key == key_of(sock) ? place_of(sock) : NULL;
}

static uint64_t typical_work(const struct socket *sock)
{
    const struct port *const port = port_of(sock);

    return port ? port->typical : 0;
}

/* A channel tells no call from a piece of one, so its bytes are taken to have come as TCP's did. */
static uint64_t work_of(const struct socket *sock)
{
    const struct record *record = sock->stats.record;
    const uint64_t on_tcp = record->sent[PATH_TCP] + record->received[PATH_TCP];
    const uint64_t bytes = record_sum(record->sent) + record_sum(record->received);

    const uint64_t calls =
        sock->backoff.calls + (bytes - on_tcp) / (on_tcp / (sock->backoff.calls + 1) + 1);

    return 1 + calls + bytes / BYTES_PER_CALL;
}

bool forecast_advises_haste(const struct socket *sock)
{
    struct port *const port = port_of(sock);
    const uint32_t streak = port ? port->streak : 0;

    if (streak < CONVINCING_STREAK)
        return false;
    port->streak = streak - 1;
    return true;
}

bool forecast_advises_patience(struct socket *sock)
{
    if (!ports || sock->backoff.attempts > 0 || sock->backoff.start == START_EARLY ||
        socket_is_eager(sock))
        return false;
    if (sock->stats.own.accepted)
        socket_learn_port(sock);
    sock->backoff.was_busy = true;

    const uint64_t typical = typical_work(sock);

    /* One that has outlasted the others by far is of another kind. */
    return typical > 0 && typical < settings.shift_after + PAYBACK &&
           work_of(sock) < 2 * typical + settings.shift_after;
}

/* Only such a peer can be told of a handshake, and needs no traffic for a proof. */
void forecast_note_channel(struct socket *sock, const struct channel *channel)
{
    sock->backoff.has_repaid |= channel->authenticated && channel->copies >= PAYBACK;
}

static void learn_work(const struct socket *sock)
{
    const uint64_t typical = typical_work(sock);
    const uint64_t work = min_size(work_of(sock), settings.shift_after + MOST_WORK);
    struct port *const port = place_of(sock);

    if (typical == 0)
        port->streak = 0;
    port->typical = (uint32_t)(typical ? (3 * typical + work) / 4 : work);
    port->key = key_of(sock);
}

static void learn_streak(const struct socket *sock)
{
    struct port *const port = port_of(sock);

    if (port)
        port->streak =
            sock->backoff.has_repaid ? (uint32_t)min_size(port->streak + 1, LONGEST_STREAK) : 0;
}

void forecast_learn(const struct socket *sock)
{
    if (sock->backoff.was_busy)
        learn_work(sock);
    if (!sock->stats.own.accepted && (sock->backoff.was_busy || sock->backoff.start != START_OPEN))
        learn_streak(sock);
}
