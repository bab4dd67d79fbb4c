#include "socket/core/forecast.h"

#include "base/sys.h"

#define PORTS 512

/* Work is counted in calls. A channel saves about as much on so many bytes as on a call. */
#define BYTES_PER_CALL 131072

/* What must still be to come, for a shift and the closing of its channel to pay. */
#define PAYBACK 96

/* Any more would only make a port slow to unlearn. */
#define MOST_WORK (4 * PAYBACK)

/* A shift that comes early and in vain costs twice what one saves that comes early and pays. */
#define CONVINCING_STREAK 8

/* These are only hints, so races do no harm. */
struct port {
    _Atomic uint64_t key;
    _Atomic uint32_t typical; /* work */
    _Atomic uint32_t streak;  /* connections in a row that have repaid their shift */
};

static struct port *ports;

void forecast_start(void)
{
    ports = sys_map(PORTS * sizeof *ports, MAP_SHARED);
}

static uint64_t key_of(const struct socket *sock)
{
    const struct record *own = &sock->stats.own;
    const union endpoint *server = own->accepted ? &own->local : &own->peer;
    const uint32_t host = server->any.sa_family == AF_INET ? server->v4.sin_addr.s_addr
                                                           : server->v6.sin6_addr.s6_addr32[3];

    return (uint64_t)host << 16 | endpoint_port(server);
}

static struct port *place_of(const struct socket *sock)
{
    return &ports[(key_of(sock) * 2 + sock->stats.own.accepted) * 2654435761U / 65536 % PORTS];
}

/* NULL if nothing is known. */
static struct port *port_of(const struct socket *sock)
{
    struct port *const port = place_of(sock);

    return port->key == key_of(sock) ? port : NULL;
}

/* Whether the history has a say in this connection's first handshake. */
static bool consult(struct socket *sock)
{
    if (!ports || sock->backoff.attempts > 0 || socket_is_eager(sock))
        return false;
    if (sock->stats.own.accepted)
        socket_locate(sock);
    return true;
}

/* A channel counts no calls, so its bytes are taken to have come as TCP's did. */
static uint64_t work_of(const struct socket *sock)
{
    const struct record *record = sock->stats.record;
    const uint64_t on_tcp = record->sent[PATH_TCP] + record->received[PATH_TCP];
    const uint64_t bytes = record_sum(record->sent) + record_sum(record->received);

    const uint64_t calls =
        sock->backoff.calls + (bytes - on_tcp) / (on_tcp / (sock->backoff.calls + 1) + 1);

    return 1 + calls + bytes / BYTES_PER_CALL;
}

bool forecast_advises_haste(struct socket *sock)
{
    if (config_is_chosen(SETTING_SHIFT_AFTER) || !consult(sock))
        return false;

    const struct port *const port = port_of(sock);

    return port && port->streak >= CONVINCING_STREAK;
}

bool forecast_advises_patience(struct socket *sock)
{
    if (!consult(sock))
        return false;
    sock->backoff.was_busy = true;

    const struct port *const port = port_of(sock);
    const uint64_t typical = port ? port->typical : 0;

    /* One that has outlasted the others by far is of another kind. */
    return typical > 0 && typical < settings.shift_after + PAYBACK &&
           work_of(sock) < 2 * typical + settings.shift_after;
}

static void learn_from_busy(const struct socket *sock)
{
    const struct port *const known = port_of(sock);
    const uint64_t work = min_size(work_of(sock), settings.shift_after + MOST_WORK);
    const bool has_paid = sock->stats.record->shifts > 0 && work >= settings.shift_after + PAYBACK;
    const uint64_t typical = known ? (3 * (uint64_t)known->typical + work) / 4 : work;
    const uint64_t streak = has_paid ? (known ? known->streak : 0) + 1 : 0;
    struct port *const port = place_of(sock);

    port->typical = (uint32_t)typical;
    port->streak = (uint32_t)min_size(streak, CONVINCING_STREAK);
    port->key = key_of(sock);
}

void forecast_learn(const struct socket *sock)
{
    if (sock->backoff.was_busy) {
        learn_from_busy(sock);
    } else if (ports && sock->backoff.effort / BACKOFF_CALL_EFFORT >= FORECAST_EARLIEST) {
        struct port *const port = port_of(sock);

        if (port)
            port->streak = 0;
    }
}
