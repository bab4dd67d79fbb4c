/* TCP_INFO and TCP_INQ, which must count the link's bytes as they would TCP's. */
#include "tests/conformance/conformance.h"

#define IDLE_MS 1000

/* glibc's struct stops before the counts. */
struct info {
    struct tcp_info old;
    uint64_t pacing_rates[2];
    uint64_t bytes_acked;
    uint64_t bytes_received;
};

static struct info info_of(const struct end *end)
{
    struct info info;
    socklen_t length = sizeof info;

    MUST(getsockopt(end->fd, IPPROTO_TCP, TCP_INFO, &info, &length));
    EQUAL(length, sizeof info);
    return info;
}

CASE(byte_counts_are_the_payloads, 0)
{
    const struct pair p = cold_pair();
    const uint64_t origin = p.near->sent;
    const uint64_t syn = info_of(p.near).bytes_acked;

    warm_up(p);
    deliver(p.near, 20000);
    get(p.far, 5000);
    EQUAL(info_of(p.far).bytes_received, p.near->sent - origin);
    AWAIT(info_of(p.near).bytes_acked == p.near->sent - origin + syn);
    set_option(p.near->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    exchange(p);
    EQUAL(info_of(p.far).bytes_received, p.near->sent - origin);
    AWAIT(info_of(p.near).bytes_acked == p.near->sent - origin + syn);
    expect_hand_back(p.near, REASON_ESCAPE);
}

/* Both bounds leave half of the pause for a slow machine. */
static void expect_age(uint32_t age, int64_t since)
{
    const int64_t true_age = now_ms() - since;

    CHECK(age + IDLE_MS / 2 > true_age && age < true_age + IDLE_MS / 2);
}

CASE(times_follow_the_last_byte, SLOW)
{
    const struct pair p = warm_pair();
    const int64_t warmed = now_ms();

    nap_ms(IDLE_MS);
    expect_age(info_of(p.far).old.tcpi_last_data_recv, warmed);

    const int64_t written = now_ms();

    put(p.near, 1);
    get(p.far, 1);
    nap_ms(IDLE_MS);
    expect_age(info_of(p.far).old.tcpi_last_data_recv, written);
    expect_age(info_of(p.near).old.tcpi_last_data_sent, written);
    expect_age(info_of(p.near).old.tcpi_last_data_recv, warmed);
    expect_age(info_of(p.far).old.tcpi_last_data_sent, warmed);
}

CASE(shutdown_shows_before_the_bytes_are_read, 0)
{
    const struct pair p = warm_pair();

    deliver(p.near, 20000);
    shut(p.near, SHUT_WR);
    await_event(p.far, POLLRDHUP);
    EQUAL(info_of(p.far).old.tcpi_state, TCP_CLOSE_WAIT);
    AWAIT(info_of(p.near).old.tcpi_state == TCP_FIN_WAIT2);
    AWAIT(queued(p.near, SIOCOUTQ) == 0);
    shut(p.far, SHUT_WR);
    AWAIT(info_of(p.far).old.tcpi_state == TCP_CLOSE);
    AWAIT(info_of(p.near).old.tcpi_state == TCP_CLOSE);
    get_eof(p.far);
}

/* Reads one byte, or the end. Returns the count that came with it, or -1 if it did not fit. */
static int queue_after_read(struct end *end, size_t room)
{
    char byte;
    struct cmsghdr control[2] = {0};
    struct iovec piece = {&byte, 1};
    struct msghdr message = {
        .msg_iov = &piece, .msg_iovlen = 1, .msg_control = control, .msg_controllen = room};
    int queue;

    MUST(took(end, &byte, recvmsg(end->fd, &message, 0)));
    EQUAL(message.msg_controllen,
          room < CMSG_LEN(0) ? 0 : min_size(room, CMSG_SPACE(sizeof queue)));
    if (message.msg_flags & MSG_CTRUNC)
        return -1;
    CHECK(control->cmsg_level == IPPROTO_TCP && control->cmsg_type == TCP_CM_INQ);
    EQUAL(control->cmsg_len, CMSG_LEN(sizeof queue));
    memcpy(&queue, CMSG_DATA(control), sizeof queue);
    return queue;
}

CASE(inq_counts_unread_bytes_and_the_end, 0)
{
    const struct pair p = cold_pair();
    const size_t room = 2 * sizeof(struct cmsghdr);

    set_option(p.far->fd, IPPROTO_TCP, TCP_INQ, 1);
    warm_up(p);
    deliver(p.near, 5);
    EQUAL(queue_after_read(p.far, room), 4);
    EQUAL(queue_after_read(p.far, CMSG_LEN(sizeof(int))), 3);
    EQUAL(queue_after_read(p.far, CMSG_LEN(1)), -1);
    EQUAL(queue_after_read(p.far, 0), -1);
    EQUAL(queue_after_read(p.far, room), 0);
    deliver(p.near, 2);
    shut(p.near, SHUT_WR);
    await_event(p.far, POLLRDHUP);
    EQUAL(queue_after_read(p.far, room), 2);
    EQUAL(queue_after_read(p.far, room), 1);
    EQUAL(queue_after_read(p.far, room), 1);
}
