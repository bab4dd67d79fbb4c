/* The ways in which a connection begins and reaches its link, or stays off it. */
#include "tests/conformance/conformance.h"

#define AF_INET_SDP 27
#define AF_INET6_SDP 28

static struct pair pair_from(int client, int listener, const union endpoint *address)
{
    const struct pair p = new_pair();

    p.near->fd = client;
    connect_to(client, address);
    p.far->fd = MUST(accept(listener, NULL, NULL));
    return p;
}

/* The configured address as an IPv6 socket sees it. */
static union endpoint as_ipv6(const union endpoint *address)
{
    union endpoint mapped = {.v6 = {.sin6_family = AF_INET6}};

    if (address->any.sa_family == AF_INET6)
        return *address;
    mapped.v6.sin6_addr.s6_addr16[5] = 0xffff;
    mapped.v6.sin6_addr.s6_addr32[3] = address->v4.sin_addr.s_addr;
    mapped.v6.sin6_port = address->v4.sin_port;
    return mapped;
}

/* A socket that never blocks shifts only once it has been waited for. */
static void pass_after_a_wait(struct end *to)
{
    put(other_end(to), FEW);
    await_event(to, POLLIN);
    get_unread(to);
}

CASE(nonblocking_connect_and_accept4, 0)
{
    const struct pair p = new_pair();
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    p.near->fd = new_socket(SOCK_NONBLOCK | SOCK_CLOEXEC);
    FAILS(connect(p.near->fd, &address.any, sizeof(address)), EINPROGRESS);
    await_event(p.near, POLLOUT);
    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_ERROR), 0);
    p.far->fd = MUST(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    AWAIT((pass_after_a_wait(p.near), pass_after_a_wait(p.far),
           has_shifted(p.near) && has_shifted(p.far)));
    warm_up(p);
    FAILS(read_once(p.near, 1), EAGAIN);
    FAILS(read_once(p.far, 1), EAGAIN);
    EQUAL(fcntl(p.far->fd, F_GETFD), FD_CLOEXEC);
}

CASE(connect_again_after_a_refusal, 0)
{
    union endpoint address = options.address;
    socklen_t length = sizeof(address);
    const int listener = new_socket(0);
    const int client = new_socket(0);
    char byte;

    FAILS(read(client, &byte, 1), ENOTCONN);
    MUST(bind(listener, &address.any, length));
    MUST(getsockname(listener, &address.any, &length));
    FAILS(connect(client, &address.any, length), ECONNREFUSED);
    MUST(listen(listener, 1));
    warm_up(pair_from(client, listener, &address));
}

CASE(bound_client, 0)
{
    union endpoint address = options.address;
    const int client = new_socket(0);

    MUST(bind(client, &address.any, sizeof(address)));
    warm_up(pair_from(client, listen_at(&address), &address));
}

CASE(ipv6_client, 0)
{
    union endpoint address = options.address;
    const int listener = listen_at(&address);

    address = as_ipv6(&address);
    warm_up(pair_from(MUST(socket(AF_INET6, SOCK_STREAM, IPPROTO_TCP)), listener, &address));
}

CASE(ipv6_server, 0)
{
    union endpoint bound = as_ipv6(&options.address);
    union endpoint address = options.address;
    const int listener = listen_at(&bound);

    address.v4.sin_port = bound.v6.sin6_port;
    warm_up(pair_from(new_socket(0), listener, &address));
}

static void use_sdp_family(int family, union endpoint address)
{
    const int listener = MUST(socket(family, SOCK_STREAM, 0));
    socklen_t length = sizeof(address);

    MUST(bind(listener, &address.any, length));
    MUST(listen(listener, 1));
    MUST(getsockname(listener, &address.any, &length));
    warm_up(pair_from(MUST(socket(family, SOCK_STREAM, 0)), listener, &address));
}

CASE(sdp_address_families, SHUNT_ONLY)
{
    if (options.address.any.sa_family == AF_INET)
        use_sdp_family(AF_INET_SDP, options.address);
    use_sdp_family(AF_INET6_SDP, as_ipv6(&options.address));
}

CASE(short_connection_stays_on_tcp, 0)
{
    const struct pair p = cold_pair();

    exchange(p);
    expect_tcp(p.near, REASON_SHORT);
    close_end(p.near);
    get_eof(p.far);
}

CASE_WITH(shift_as_early_as_possible, 0, "SHUNT_SHIFT_AFTER=0")
{
    const struct pair p = cold_pair();

    exchange(p);
    AWAIT(has_shifted(p.near) || (exchange(p), false));
    warm_up(p);
}

/* A close may come at any stage of the meeting, the proof or the shift. */
CASE_WITH(close_at_each_stage_of_the_shift, 0, "SHUNT_SHIFT_AFTER=0")
{
    bool shifted = false;

    for (int rounds = 0; !shifted; rounds += 1 + rounds / 3) {
        const struct pair p = pair_after(rounds, &shifted);

        put(p.near, 1000);
        close_end(p.near);
        get_eof(p.far);
        close_end(p.far);
    }
}

CASE_WITH(plain_peer_stays_on_tcp, PROCESSES, "SHUNT_MEET_TIMEOUT_MS=500")
{
    const struct cast c = cold_cast();

    end_of(c.near)->settled = end_of(c.far)->settled = true;
    tell(c.far, close_copy, 0);
    tell(c.far, drop_preload, 0);
    tell(c.far, exec_self, 0);
    connect_cast(c);
    for (int round = 0; round < 30; round++)
        converse(c.near, c.far);
    tell(c.far, shut, SHUT_WR);
    tell(c.near, get_eof, 0);
    tell(c.near, expect_tcp, REASON_NO_PEER);
}
