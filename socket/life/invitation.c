#include "socket/life/invitation.h"

#include "base/sys.h"

#define PORTS 65536

/* Workers that do not hold the connection are told too, and its port will be used again. */
#define EARLY_LIFETIME (100 * MILLISECOND)

/* Each is the time when it lapses, with the port in place of the lowest bits. */
static _Atomic uint64_t early[256];

static struct invitations {
    uint64_t delivered[PORTS / 64];
    struct socket *guests[PORTS];
} * invitations;

static bool have_table(void)
{
    if (!invitations)
        invitations = sys_map(sizeof *invitations, MAP_PRIVATE);
    return invitations != NULL;
}

/* Most entries are never set, and a write would give their pages memory. */
static struct socket *take_guest(uint16_t port)
{
    struct socket *const guest = invitations->guests[port];

    if (guest)
        invitations->guests[port] = NULL;
    return guest;
}

void invitation_await(struct socket *sock)
{
    if (sock->stats.own.accepted && have_table())
        invitations->guests[endpoint_port(&sock->stats.own.peer)] = sock;
}

struct socket *invitation_deliver(uint16_t port, bool is_early)
{
    if (is_early)
        early[port % COUNT_OF(early)] = (clock_now() + EARLY_LIFETIME) / PORTS * PORTS + port;
    if (!have_table())
        return NULL;
    invitations->delivered[port / 64] |= bit_of(port);
    return take_guest(port);
}

bool invitation_take(const struct socket *sock)
{
    const uint16_t port = endpoint_port(&sock->stats.own.peer);

    if (!sock->stats.own.accepted || !invitations)
        return false;

    const bool has_one = invitations->delivered[port / 64] & bit_of(port);

    invitations->delivered[port / 64] &= ~bit_of(port);
    take_guest(port);
    return has_one;
}

bool invitation_take_early(struct socket *sock)
{
    const struct record *own = &sock->stats.own;
    const uint16_t port = endpoint_port(&own->peer);
    _Atomic uint64_t *const entry = &early[port % COUNT_OF(early)];

    if (*entry % PORTS != port || atomic_exchange(entry, 0) < clock_now())
        return false;
    socket_locate(sock);
    return endpoint_is_loopback(&own->peer) || endpoint_same_address(&own->peer, &own->local);
}
