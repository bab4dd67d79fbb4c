/* Connections that pass to another process by SCM_RIGHTS. */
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
    leave(c.far);
    tell(c.near, await_event, POLLRDHUP);
    tell(c.near, settle, 0);
    tell(hand_over(c.near, false), get_eof, 0);
}

/* Its sender may still be using it, which the receiver cannot know. */
CASE_WITH(received_socket_never_shifts, PROCESSES, "SHUNT_MEET_TIMEOUT_MS=500")
{
    open_channel();

    const struct cast c = cold_cast();
    struct actor *receiver = hand_over(c.near, true);

    for (int round = 0; round < 30; round++)
        converse(receiver, c.far);
    tell(c.far, expect_tcp, REASON_NO_PEER);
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
