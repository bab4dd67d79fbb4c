/* Socket options, ioctls and file flags. */
#include "tests/conformance/conformance.h"

#include <netinet/ip.h>

struct option_value {
    const char *name;
    int level;
    int option;
    int value;
};

#define OPTION(level, option, value)  \
    {                                 \
#option, level, option, value \
    }

static const struct option_value harmless[] = {
    OPTION(SOL_SOCKET, SO_KEEPALIVE, 1),
    OPTION(SOL_SOCKET, SO_REUSEADDR, 1),
    OPTION(SOL_SOCKET, SO_REUSEPORT, 1),
    OPTION(SOL_SOCKET, SO_PRIORITY, 3),
    OPTION(IPPROTO_TCP, TCP_NODELAY, 0),
    OPTION(IPPROTO_TCP, TCP_NODELAY, 1),
    OPTION(IPPROTO_TCP, TCP_KEEPIDLE, 100),
    OPTION(IPPROTO_TCP, TCP_KEEPINTVL, 20),
    OPTION(IPPROTO_TCP, TCP_KEEPCNT, 4),
    OPTION(IPPROTO_TCP, TCP_QUICKACK, 1),
    OPTION(IPPROTO_TCP, TCP_USER_TIMEOUT, 60000),
    OPTION(IPPROTO_TCP, TCP_DEFER_ACCEPT, 0),
    OPTION(IPPROTO_TCP, TCP_CORK, 0),
    OPTION(IPPROTO_IP, IP_TTL, 50),
    {NULL, 0, 0, 0},
};

CASE(harmless_options_keep_the_link, 0)
{
    const struct pair p = warm_pair();

    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_REUSEADDR), 0);
    EQUAL(get_option(p.far->fd, SOL_SOCKET, SO_REUSEADDR), 0);
    EACH (row, harmless) {
        set_option(p.near->fd, row->level, row->option, row->value);
        EQUAL(get_option(p.near->fd, row->level, row->option), row->value);
        exchange(p);
        expect_link(p.near);
    }
    set_option(p.near->fd, SOL_SOCKET, SO_SNDBUF, 50000);
    set_option(p.near->fd, SOL_SOCKET, SO_RCVBUF, 60000);
    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_SNDBUF), 100000);
    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_RCVBUF), 120000);
    exchange(p);
}

/* An RDMA queue pair has one traffic class, so there the connection moves to another. */
CASE(a_new_class_moves_only_an_rdma_link, 0)
{
    const struct pair p = warm_pair();

    set_option(p.near->fd, IPPROTO_IP, IP_TOS, IPTOS_LOWDELAY);
    EQUAL(get_option(p.near->fd, IPPROTO_IP, IP_TOS), IPTOS_LOWDELAY);
    if (options.carrier == CARRIER_RDMA) {
        expect_shifts(p.near, 2);
        expect_shifts(p.far, 2);
        warm_up(p);
    }
    set_option(p.near->fd, IPPROTO_IP, IP_TOS, IPTOS_LOWDELAY);
    exchange(p);
}

CASE(questions_have_the_kernels_answers, 0)
{
    const struct pair p = warm_pair();
    union endpoint local = {0};
    union endpoint remote = {0};
    struct tcp_info info;
    socklen_t length = sizeof(local);

    MUST(getsockname(p.near->fd, &local.any, &length));
    MUST(getpeername(p.far->fd, &remote.any, &length));
    EQUAL(memcmp(&local.any, &remote.any, length), 0);
    FAILS(connect(p.near->fd, &local.any, length), EISCONN);
    FAILS(accept(p.near->fd, NULL, NULL), EINVAL);
    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_DOMAIN), options.address.any.sa_family);
    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_ERROR), 0);
    EQUAL(get_option(p.near->fd, SOL_SOCKET, SO_ACCEPTCONN), 0);
    CHECK(get_option(p.near->fd, IPPROTO_TCP, TCP_MAXSEG) > 0);
    length = sizeof(info);
    MUST(getsockopt(p.near->fd, IPPROTO_TCP, TCP_INFO, &info, &length));
    EQUAL(info.tcpi_state, TCP_ESTABLISHED);
    exchange(p);
}

CASE(fionread_counts_unread_bytes, 0)
{
    const struct pair p = warm_pair();

    EQUAL(queued(p.near, FIONREAD), 0);
    deliver(p.far, 50000);
    get(p.near, 1);
    EQUAL(queued(p.near, FIONREAD), 49999);
    shut(p.far, SHUT_WR);
    await_event(p.near, POLLRDHUP);
    EQUAL(queued(p.near, FIONREAD), 49999);
    EQUAL(queued(p.near, SIOCATMARK), 0);
    get_eof(p.near);
    EQUAL(queued(p.near, FIONREAD), 0);
}

/* nginx reads only as much as FIONREAD has promised. */
CASE(fionread_sees_a_large_send, THREADS)
{
    const struct pair p = warm_pair();
    struct call *writer = start_call(write_once, p.far, 2 * MIB);
    int withdrawals = 0;

    for (ssize_t left = 2 * MIB; left > 0;) {
        await_event(p.near, POLLIN);

        const int promised = queued(p.near, FIONREAD);
        const ssize_t got = promised > 0 ? recv_once(p.near, promised, MSG_DONTWAIT) : 0;

        CHECK((promised > 0 && got == promised) || was_withdrawn(got));
        withdrawals += got != promised || promised == 0;
        left -= got > 0 ? got : 0;
    }
    CHECK(withdrawals <= 4);
    EQUAL(join_call(writer), 2 * MIB);
}

CASE(siocoutq_falls_to_zero, 0)
{
    const struct pair p = warm_pair();

    AWAIT(queued(p.near, SIOCOUTQ) == 0);
    fill(p.near);
    CHECK(queued(p.near, SIOCOUTQ) > 0);
    CHECK((size_t)queued(p.near, SIOCOUTQ) <= unread(p.far));
    get_unread(p.far);
    AWAIT(queued(p.near, SIOCOUTQ) == 0);
    put(p.near, 1);
    get(p.far, 1);
    AWAIT(queued(p.near, SIOCOUTQ) == 0);
}

static void expect_mode(struct pair p, bool blocking)
{
    EQUAL(fcntl(p.near->fd, F_GETFL) & O_NONBLOCK, blocking ? 0 : O_NONBLOCK);
    if (blocking) {
        struct call *call = blocked_call(read_once, p.near, 1);

        put(p.far, 1);
        EQUAL(join_call(call), 1);
    } else {
        FAILS(read_once(p.near, 1), EAGAIN);
    }
}

CASE(every_way_to_stop_blocking, THREADS)
{
    const struct pair p = warm_pair();
    const int copy = MUST(dup(p.near->fd));

    for (int on = 1; on >= 0; on--) {
        MUST(ioctl(p.near->fd, FIONBIO, &on));
        expect_mode(p, !on);
        MUST(fcntl64(p.near->fd, F_SETFL, on ? 0 : O_NONBLOCK));
        expect_mode(p, on);
        MUST(fcntl(copy, F_SETFL, on ? O_NONBLOCK : 0));
        expect_mode(p, !on);
        MUST(syscall(SYS_fcntl, copy, F_SETFL, on ? 0 : O_NONBLOCK));
        expect_mode(p, on);
    }
}

CASE(receive_timeout, THREADS)
{
    const struct pair p = warm_pair();
    const int64_t start = now_ms();

    set_timeout(p.near, SO_RCVTIMEO, 2 * QUIET_MS);
    FAILS(read_once(p.near, 1), EAGAIN);
    CHECK(now_ms() - start >= QUIET_MS);
    set_timeout(p.near, SO_RCVTIMEO, patience_ms());
    expect_mode(p, true);
    set_timeout(p.near, SO_RCVTIMEO, 0);
    expect_mode(p, true);
}

CASE(send_timeout, 0)
{
    const struct pair p = warm_pair();

    set_timeout(p.near, SO_SNDTIMEO, 2 * QUIET_MS);

    const ssize_t fitted = write_once(p.near, FLOOD);

    CHECK(fitted > 0 && fitted < (ssize_t)FLOOD);
    fill(p.near);

    const int64_t start = now_ms();

    FAILS(write_once(p.near, MIB), EAGAIN);
    CHECK(now_ms() - start >= QUIET_MS);
    get_unread(p.far);
    exchange(p);
}

CASE(timeouts_come_from_the_listener, 0)
{
    const struct pair p = new_pair();
    union endpoint address = options.address;

    p.near->fd = listen_at(&address);
    set_timeout(p.near, SO_RCVTIMEO, 500);
    p.far->fd = new_socket(0);
    connect_to(p.far->fd, &address);
    p.near->fd = MUST(accept(p.near->fd, NULL, NULL));
    warm_up(p);
    FAILS(read_once(p.near, 1), EAGAIN);
}

CASE(cork_is_pulled_in_the_end, 0)
{
    const struct pair p = warm_pair();

    set_option(p.near->fd, IPPROTO_TCP, TCP_CORK, 1);
    EQUAL(get_option(p.near->fd, IPPROTO_TCP, TCP_CORK), 1);
    put(p.near, 10);
    put(p.near, 10);
    set_option(p.near->fd, IPPROTO_TCP, TCP_CORK, 0);
    get(p.far, 20);
    set_option(p.near->fd, IPPROTO_TCP, TCP_CORK, 1);
    put(p.near, 10);
    get(p.far, 10);
    put(p.near, 10);
    shut(p.near, SHUT_WR);
    get_eof(p.far);
}

static void set_options_to_no_effect(int fd)
{
    const int on = 1;

    FAILS(setsockopt(fd, IPPROTO_TCP, 9999, &on, sizeof on), ENOPROTOOPT);
    FAILS(setsockopt(fd, SOL_SOCKET, UNKNOWN_OPTION, &on, 1), EINVAL);
    FAILS(setsockopt(fd, IPPROTO_TCP, TCP_ULP, "none", 5), ENOENT);
    set_option(fd, SOL_SOCKET, UNKNOWN_OPTION, 0);
    set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
    set_option(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
}

CASE(options_without_effect_change_nothing, 0)
{
    const struct pair p = cold_pair();

    set_options_to_no_effect(p.near->fd);
    warm_up(p);
    set_options_to_no_effect(p.far->fd);
    exchange(p);
}

static void set_negative_timeout(int fd, int name)
{
    MUST(setsockopt(fd, SOL_SOCKET, name, &(struct timeval){-1, 0}, sizeof(struct timeval)));
}

CASE(negative_timeouts_have_expired, THREADS)
{
    const struct pair p = warm_pair();

    set_negative_timeout(p.near->fd, SO_RCVTIMEO);
    FAILS(read_once(p.near, 1), EAGAIN);
    set_timeout(p.near, SO_RCVTIMEO, 0);
    expect_mode(p, true);
    set_negative_timeout(p.near->fd, SO_SNDTIMEO);
    while (write_once(p.near, MIB) > 0)
        continue;
    EQUAL(errno, EAGAIN);
    get_unread(p.far);
}

CASE(a_negative_timeout_comes_from_the_listener, 0)
{
    const struct pair p = new_pair();
    union endpoint address = options.address;
    struct pollfd listener = {listen_at(&address), POLLIN, 0};

    set_negative_timeout(listener.fd, SO_RCVTIMEO);
    p.far->fd = new_socket(0);
    connect_to(p.far->fd, &address);
    EQUAL(poll(&listener, 1, patience_ms()), 1);
    p.near->fd = MUST(accept(listener.fd, NULL, NULL));
    warm_up(p);
    FAILS(read_once(p.near, 1), EAGAIN);
}
