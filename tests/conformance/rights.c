/* Connections that pass to another process by SCM_RIGHTS. */
#include "stats/detail.h"
#include "tests/conformance/conformance.h"

struct envelope {
    char byte;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct mmsghdr batch;
};

static int channel[2];

static struct msghdr *address(struct envelope *envelope)
{
    envelope->part = (struct iovec){&envelope->byte, 1};
    envelope->batch.msg_hdr = (struct msghdr){
        NULL, 0, &envelope->part, 1, envelope->control, sizeof(envelope->control), 0,
    };
    return &envelope->batch.msg_hdr;
}

/* The argument says whether by sendmmsg. */
STEP(pass_on)
{
    struct envelope envelope = {0};
    struct cmsghdr *header = CMSG_FIRSTHDR(address(&envelope));

    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &end->fd, sizeof(int));
    if (argument)
        EQUAL(sendmmsg(channel[0], &envelope.batch, 1, 0), 1);
    else
        EQUAL(sendmsg(channel[0], &envelope.batch.msg_hdr, 0), 1);
}

STEP(take_over)
{
    struct envelope envelope;

    EQUAL(recvmsg((int)argument, address(&envelope), MSG_CMSG_CLOEXEC), 1);
    memcpy(&end->fd, CMSG_DATA((struct cmsghdr *)(void *)envelope.control), sizeof(int));
}

static void open_channel(void)
{
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
}

/* The sender exits before the receiver has the socket. */
static struct actor *hand_over(struct actor *sender, bool with_shunt)
{
    struct actor *receiver = new_actor(end_of(sender));

    if (!with_shunt) {
        tell(receiver, drop_preload, 0);
        tell(receiver, exec_self, 0);
    }
    tell(sender, pass_on, with_shunt);
    tell(sender, close_copy, 0);
    leave(sender);
    tell(receiver, take_over, channel[1]);
    return receiver;
}

static void pass_a_loaded_connection(bool with_shunt)
{
    open_channel();

    const struct cast c = loaded_cast();
    struct actor *receiver = hand_over(c.near, with_shunt);

    converse(receiver, c.far);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
    leave(receiver);
    tell(c.far, get_eof, 0);
}

CASE(to_a_program_with_shunt, PROCESSES)
{
    pass_a_loaded_connection(true);
}

CASE(to_a_program_without_shunt, PROCESSES)
{
    pass_a_loaded_connection(false);
}

CASE(after_the_writer_has_exited, PROCESSES)
{
    open_channel();

    const struct cast c = loaded_cast();

    tell(c.far, get_unread, 0);
    tell(c.far, settle, 0);
    allow_replay(end_of(c.far));
    leave(c.far);
    tell(c.near, await_event, POLLRDHUP);
    tell(c.near, settle, 0);
    tell(hand_over(c.near, false), get_eof, 0);
}

CASE(new_connection_shifts_in_its_receiver, PROCESSES)
{
    open_channel();

    const struct cast c = cold_cast();
    const struct cast served = {hand_over(c.near, true), c.far};

    warm_up_cast(served);
    converse(served.near, c.far);
    tell(served.near, settle, 0);
}

CASE(shifts_again_in_each_receiver, PROCESSES)
{
    open_channel();

    struct cast c = warm_cast();

    for (int round = 0; round < 2; round++) {
        load_cast(c);
        c.near = hand_over(c.near, true);
        shift_in_new_holder(c);
    }
    converse(c.near, c.far);
}

/* The socket is on its way for all that time, and its receiver has no Shunt. */
CASE_WITH(sender_shifts_again_before_a_late_receiver, PROCESSES, DEFAULT_STALL)
{
    open_channel();

    const struct cast c = loaded_cast();
    struct actor *receiver = new_actor(end_of(c.near));

    tell(receiver, drop_preload, 0);
    tell(receiver, exec_self, 0);
    tell(c.near, pass_on, false);
    shift_again(c);
    load_cast(c);

    const int senders_fd = end_of(c.near)->fd;

    tell(receiver, take_over, channel[1]);
    converse(receiver, c.far);
    end_of(c.near)->fd = senders_fd;
    converse(c.near, c.far);
}

CASE_WITH(passing_does_not_wait_for_a_stopped_peer, PROCESSES, NO_DEADLINE)
{
    open_channel();

    const struct cast c = loaded_cast();

    stop_actor(c.far);

    struct actor *receiver = hand_over(c.near, false);

    continue_actor(c.far);
    converse(receiver, c.far);
    tell(c.far, expect_hand_back, REASON_ESCAPE);
}

CASE(connections_from_a_received_listener_shift, 0)
{
    const struct pair p = new_pair();
    union endpoint where = options.address;
    struct end listener = {.fd = listen_at(&where)};

    open_channel();
    pass_on(&listener, false);
    MUST(close(listener.fd));
    take_over(&listener, channel[1]);
    p.near->fd = new_socket(0);
    connect_to(p.near->fd, &where);
    p.far->fd = MUST(accept(listener.fd, NULL, NULL));
    warm_up(p);
}

/* The sender keeps its copy and makes no more calls, so a channel would end where nobody reads. */
CASE_WITH(passing_it_on_calls_a_handshake_off, SHUNT_ONLY | SHM_ONLY, "SHUNT_MEET_TIMEOUT_MS=300")
{
    union endpoint server = options.address;
    const int listener = listen_at(&server);
    const struct pair p = pair_at(listener, &server);

    open_channel();
    for (int call = 0; call < 40; call++)
        put(p.near, 1);
    AWAIT(record_of(p.near).reason == REASON_NO_PEER);
    pass_on(p.near, 0);
    EQUAL(record_of(p.near).reason, REASON_ESCAPE);
    for (int call = 0; call < 40; call++)
        get(p.far, 1);
    AWAIT(record_of(p.far).detail == detail_far(DETAIL_UNANSWERED) ||
          record_of(p.far).reason == REASON_ESCAPE);
    EQUAL(record_of(p.near).shifts, 0);
    warm_up(p);
}
