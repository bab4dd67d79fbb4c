/* The flags of send and recv. */
#include "tests/conformance/conformance.h"

static ssize_t peek(struct end *end, size_t size)
{
    return recv_once(end, size, MSG_PEEK);
}

static ssize_t peek_all(struct end *end, size_t size)
{
    return recv_once(end, size, MSG_PEEK | MSG_WAITALL);
}

CASE(peek_consumes_nothing, 0)
{
    const struct pair p = warm_pair();

    FAILS(recv_once(p.near, 10, MSG_PEEK | MSG_DONTWAIT), EAGAIN);
    put(p.far, 10);
    deliver(p.far, 40000);
    EQUAL(peek(p.near, 4), 4);
    EQUAL(peek(p.near, MIB), 40010);
    EQUAL(queued(p.near, FIONREAD), 40010);
    get(p.near, 7);
    EQUAL(peek(p.near, MIB), 40003);
    get_unread(p.near);
    shut(p.far, SHUT_WR);
    EQUAL(peek(p.near, 1), 0);
}

CASE(peek_blocks, THREADS)
{
    const struct pair p = warm_pair();
    struct call *call = blocked_call(peek, p.near, 10);

    put(p.far, 1);
    EQUAL(join_call(call), 1);
    call = blocked_call(peek_all, p.near, 10);
    put(p.far, 20);
    EQUAL(join_call(call), 10);
    get(p.near, 21);
}

CASE(peek_at_a_large_send, THREADS)
{
    const struct pair p = warm_pair();
    struct call *writer = start_call(write_once, p.far, 2 * MIB);

    EQUAL(peek_all(p.near, 30000), 30000);
    CHECK(peek(p.near, 2 * MIB) >= 30000);
    get(p.near, 2 * MIB);
    EQUAL(join_call(writer), 2 * MIB);
}

/* The bytes lie partly in the kernel's socket and partly in the link. */
CASE(one_read_spans_the_shift, 0)
{
    const struct pair p = cold_pair();

    /* On RDMA the reader must get through its backlog several times, so that stays short. */
    AWAIT((put(p.far, 64), get(p.near, unread(p.near) < 512 ? 32 : 64), put(p.near, 64),
           get_unread(p.far), has_shifted(p.far)));
    deliver(p.far, 1000);
    EQUAL(peek(p.near, MIB), unread(p.near));
    MUST(recv_once(p.near, MIB, 0));
    EQUAL(unread(p.near), 0);
    warm_up(p);
}

CASE(waitall_gathers_writes, THREADS)
{
    const struct pair p = warm_pair();
    struct call *call = blocked_call(wait_all, p.near, 3 * MIB);

    put(p.far, 10);
    await_blocked(call);
    put(p.far, 3 * MIB - 11);
    await_blocked(call);
    put(p.far, 2);
    EQUAL(join_call(call), 3 * MIB);
    get(p.near, 1);
}

CASE(waitall_ends_short, THREADS)
{
    const struct pair p = warm_pair();

    deliver(p.far, 10);
    EQUAL(recv_once(p.near, 20, MSG_WAITALL | MSG_DONTWAIT), 10);
    deliver(p.far, 11);
    set_timeout(p.near, SO_RCVTIMEO, QUIET_MS);
    EQUAL(wait_all(p.near, 20), 11);
    set_timeout(p.near, SO_RCVTIMEO, 0);
    put(p.far, 12);

    struct call *call = blocked_call(wait_all, p.near, 20);

    shut(p.far, SHUT_WR);
    EQUAL(join_call(call), 12);
    EQUAL(wait_all(p.near, 20), 0);
}

CASE(dontwait_lasts_one_call, THREADS)
{
    const struct pair p = warm_pair();

    FAILS(recv_once(p.near, 1, MSG_DONTWAIT), EAGAIN);

    struct call *call = blocked_call(read_once, p.near, 1);
    const ssize_t fitted = send_once(p.far, FLOOD, MSG_DONTWAIT);

    CHECK(fitted > 0 && fitted < (ssize_t)FLOOD);
    EQUAL(join_call(call), 1);
    get_unread(p.near);
}

CASE(more_is_sent_in_the_end, 0)
{
    const struct pair p = warm_pair();

    EQUAL(send_once(p.near, 10, MSG_MORE), 10);
    put(p.near, 10);
    get(p.far, 20);
    EQUAL(send_once(p.near, 10, MSG_MORE), 10);
    get(p.far, 10);
    EQUAL(send_once(p.near, 10, MSG_MORE), 10);
    close_end(p.near);
    get_eof(p.far);
}

CASE(trunc_discards, 0)
{
    const struct pair p = warm_pair();
    char untouched[4] = "abc";

    deliver(p.far, 1000);
    EQUAL(recv(p.near->fd, untouched, 3, MSG_TRUNC), 3);
    EQUAL(strcmp(untouched, "abc"), 0);
    EQUAL(syscall(SYS_recvfrom, p.near->fd, NULL, 97, MSG_TRUNC, NULL, NULL), 97);
    p.near->received += 100;
    EQUAL(recv_once(p.near, 2000, MSG_TRUNC | MSG_PEEK), 900);
    get(p.near, 100);
    EQUAL(recv_once(p.near, 2000, MSG_TRUNC), 800);
    exchange(p);
}

CASE(trunc_discards_a_large_send, THREADS)
{
    const struct pair p = warm_pair();
    struct call *writer = start_call(write_once, p.far, 2 * MIB);

    EQUAL(recv_once(p.near, MIB + 1, MSG_TRUNC | MSG_WAITALL), MIB + 1);
    get(p.near, MIB - 1);
    EQUAL(join_call(writer), 2 * MIB);
}

CASE(flags_without_effect, 0)
{
    const struct pair p = warm_pair();

    EQUAL(send_once(p.near, 10, MSG_NOSIGNAL | MSG_EOR | MSG_DONTROUTE | MSG_CONFIRM), 10);
    await_unread(p.far);
    FAILS(recv_once(p.far, 10, MSG_ERRQUEUE), EAGAIN);
    EQUAL(recv_once(p.far, 10, MSG_NOSIGNAL | MSG_CMSG_CLOEXEC), 10);
}
