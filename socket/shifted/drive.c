#include "socket/shifted/drive.h"

#include "base/sys.h"
#include "socket/core/evidence.h"
#include "socket/core/kernel.h"
#include "socket/core/share.h"
#include "socket/shifted/settle.h"

#define FAR_BEHIND ((size_t)64 * 1024)

/* The room for one look. */
struct sight {
    struct look look;
    struct tcp_input input;
    struct tcp_output output;
    struct control_message messages[CONTROL_BACKLOG];
    struct stream_actions actions;
};

static unsigned step(struct socket *sock, const struct stream_event *event,
                     struct stream_actions *actions)
{
    actions->count = 0;
    stream_step(&sock->spell->stream, event, actions);
    /* A guard comes before the bytes that need it, and goes after them. */
    if (actions->count > 0 && !sock->spell->guard.is_on)
        settle_guard(sock);
    return perform_all(sock, actions);
}

static struct stream_event going_back(const struct socket *sock, enum detail detail)
{
    return (struct stream_event){EVENT_GO_BACK, .cause = {detail, sock->barred != DETAIL_NONE}};
}

static void compare_counts(struct socket *sock, enum direction direction, uint64_t count,
                           struct stream_actions *actions)
{
    if (evidence_compare(sock, direction, count) != UNSEEN_HIDDEN || sock->barred)
        return;
    sock->barred = direction == READING ? DETAIL_UNSEEN_READ : DETAIL_UNSEEN_WRITE;

    const struct stream_event event = going_back(sock, sock->barred);

    step(sock, &event, actions);
}

static void ask_kernel(struct socket *sock, unsigned asks, struct sight *sight)
{
    struct spell *spell = sock->spell;
    const struct stream *stream = &spell->stream;

    if (asks & ASK_INPUT) {
        kernel_inspect(sock->fd, sock->evidence[READING].tcp_bytes, stream->rx.tcp_read,
                       stream_wants_head(stream), &sight->input);
        sight->look.input = &sight->input;
        if (sight->input.read != NOWHERE)
            compare_counts(sock, READING, sight->input.read, &sight->actions);
    }
    if (asks & ASK_OUTPUT) {
        kernel_measure(sock->fd, sock->stats.own.accepted, &sight->output);
        sight->output.order_is_unknown = audit_is_unsure(&spell->audit);
        sight->look.output = &sight->output;
        spell->audit.gaps = 0;
        if (sight->output.state == OUTPUT_OPEN)
            compare_counts(sock, WRITING, sight->output.written, &sight->actions);
    }
}

static void time_round_trip(struct spell *spell)
{
    const uint64_t took = clock_now() - spell->asked_at;

    if (!spell->stream.terms.lossless)
        spell->round_trip = spell->round_trip ? clock_earlier(spell->round_trip, took) : took;
}

/* Asking a lossy channel about delivery may cost a probe. */
static void ask_channel(struct spell *spell, unsigned wants, struct sight *sight)
{
    struct channel *channel = spell->channel;
    struct look *look = &sight->look;

    if (channel->lossless || stream_awaits_delivery(&spell->stream))
        wants |= CHANNEL_DELIVERY;
    channel->ops->progress(channel, wants | CHANNEL_IN | CHANNEL_OUT);
    while (channel->has_control && look->message_count < CONTROL_BACKLOG &&
           channel->ops->take_control(channel, &sight->messages[look->message_count]))
        if (sight->messages[look->message_count++].type == CONTROL_READY)
            time_round_trip(spell);
    look->view = (struct channel_view){.arrived = channel->arrived,
                                       .consumed = channel->consumed,
                                       .extent = channel_extent(channel),
                                       .released = channel->released,
                                       .stranded = channel->stranded,
                                       .failure = channel->failure,
                                       .hung_up = channel->hung_up,
                                       .delivered = channel->delivered,
                                       .advert_is_open = channel->advert,
                                       .fetch_is_open = spell_is_fetching(spell)};
}

/* A shift holds writes up until the reader has caught up, where TCP would still take them. */
static bool hold_would_be_felt(const struct socket *sock, const struct tcp_output *output)
{
    return output->unacknowledged > FAR_BEHIND && kernel_unsent(sock->fd) > FAR_BEHIND &&
           (sys_events_now(sock->fd, POLLOUT) & POLLOUT);
}

static void ask_program(struct socket *sock, struct look *look)
{
    const struct stream *stream = &sock->spell->stream;

    look->backlog = spell_backlog(sock->spell);
    look->may_offer = stream->rx.state == RX_TCP && sock->raw_calls[READING] == 0 &&
                      evidence_reads_are_seen(sock);
    look->may_shift = stream->tx.state == TX_TCP && sock->raw_calls[WRITING] == 0 &&
                      evidence_writes_are_seen(sock, stream->rx.tcp_end != NOWHERE) &&
                      !(look->output && hold_would_be_felt(sock, look->output));
}

/* Another holder's bytes could land inside a replay that trickles. */
static bool must_cut_replay(const struct socket *sock)
{
    const struct tx *tx = &sock->spell->stream.tx;

    return tx->flush == FLUSH_BLOCKED && tx->course != COURSE_PART && share_is_exposed(sock);
}

/* True if another look is due. */
static bool look_once(struct socket *sock, unsigned *asks, unsigned wants, struct sight *sight)
{
    struct spell *spell = sock->spell;
    struct stream *stream = &spell->stream;

    sight->look = (struct look){.messages = sight->messages};
    ask_kernel(sock, sock->fd >= 0 ? *asks : 0, sight);
    if (stream->channel < CHANNEL_DEAD)
        ask_channel(spell, wants, sight);
    ask_program(sock, &sight->look);
    sight->actions.count = 0;
    stream_step(stream, &(struct stream_event){EVENT_LOOK, .look = &sight->look}, &sight->actions);

    const bool has_acted = sight->actions.count > 0;

    if (has_acted && !spell->guard.is_on)
        settle_guard(sock);
    *asks = perform_all(sock, &sight->actions);
    if (!must_cut_replay(sock))
        return has_acted;
    step(sock, &(struct stream_event){.type = EVENT_PART}, &sight->actions);
    return true;
}

void drive_look(struct socket *sock, unsigned asks, unsigned wants)
{
    struct sight sight;

    if (!sock->spell || sock->fd < 0)
        return;
    asks |= sock->spell->asks;
    sock->spell->asks = 0;
    while (look_once(sock, &asks, wants, &sight))
        continue;
    settle_all(sock, sight.look.may_offer, sight.look.may_shift);
}

void drive_note(struct socket *sock, const struct stream_event *event)
{
    struct stream_actions actions;

    if (sock->spell)
        sock->spell->asks |= step(sock, event, &actions);
}

void drive_tell(struct socket *sock, const struct stream_event *event)
{
    drive_note(sock, event);
    drive_advance(sock);
}

void drive_go_back(struct socket *sock, enum detail detail)
{
    const struct stream_event event = going_back(sock, detail);

    /* The peer may have given its own reason first, or have closed. */
    drive_advance(sock);
    drive_tell(sock, &event);
}

void drive_part(struct socket *sock, enum detail detail, enum haste haste)
{
    const struct stream_event event = going_back(sock, detail);

    if (!sock->spell)
        return;
    drive_advance(sock);
    if (sock->spell->stream.tx.course != COURSE_PART && spell_unread(sock->spell) > 0 &&
        sock->life == LIFE_OPEN) {
        sock->spell->replay_due = clock_now() + SPELL_ANSWER_PATIENCE;
        service_wake_at(&sock->task, sock->spell->replay_due);
    }
    drive_note(sock, &event);
    drive_note(sock, &(struct stream_event){.type = EVENT_PART});
    drive_look(sock, ASK_INPUT, 0);
    if (haste > sock->spell->haste) {
        sock->spell->haste = haste;
        service_wake(&sock->task);
    }
}

static bool is_acting_alone(const struct spell *spell)
{
    return spell_has_channel(spell) &&
           (spell->stream.tx.state < TX_REPLAYING || !spell->stream.view.delivered);
}

bool drive_await(struct socket *sock, bool (*done)(const struct socket *sock), uint64_t deadline)
{
    return socket_await(sock, done, deadline) &&
           (!is_acting_alone(sock->spell) ||
            socket_await(sock, done, deadline + SPELL_VERDICT_TIME));
}

void drive_reset(struct socket *sock, enum detail detail)
{
    if (!sock->spell) {
        perform_reset(sock, detail);
        return;
    }
    drive_advance(sock);
    drive_tell(sock, &(struct stream_event){EVENT_RESET, .cause = {detail, true}});
    socket_changed(sock);
}

int drive_take_error(struct socket *sock)
{
    const int error = sock->error ? sock->error : sys_get_option(sock->fd, SOL_SOCKET, SO_ERROR);

    sock->error = 0;
    if (sock->spell && error) {
        drive_look(sock, ASK_INPUT, 0);
        service_wake(&sock->task);
    }
    return error;
}
