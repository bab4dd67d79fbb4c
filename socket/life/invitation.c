#include "socket/life/invitation.h"

#include "base/sys.h"

#define PORTS 65536

static struct invitations {
    uint64_t delivered[PORTS / 64];
    struct socket *_Atomic guests[PORTS];
} * _Atomic invitations;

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

/* A process that no client has ever told of a handshake is spared the table. */
void invitation_welcome(struct socket *sock)
{
    if (invitations)
        invitation_await(sock);
}

struct socket *invitation_deliver(uint16_t port, bool is_missed)
{
    if (!have_table() || !is_missed)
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
