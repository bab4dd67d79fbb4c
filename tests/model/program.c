#include "tests/model/program.h"

#include "tests/model/chunks.h"
#include "tests/model/executor.h"
#include "tests/model/kernel.h"
#include "tests/model/leg.h"
#include "tests/model/promise.h"
#include "tests/model/transfer.h"
#include "tests/model/verdict.h"

static void tell(struct world *world, int side, enum event_type type)
{
    executor_tell(world, side, (struct stream_event){.type = type});
}

/* The stream through which the program's calls go, if any. */
static const struct stream *stream_in_use(const struct world *world, int side)
{
    return world->end[side].program == PROGRAM_PLAIN ? NULL : executor_stream(world, side);
}

static bool may_call(const struct world *world, int side)
{
    const struct end *end = &world->end[side];

    return end->program == PROGRAM_PLAIN ||
           (end->program == PROGRAM_RUNNING && executor_is_idle(world, side) && !end->owes_audit);
}

static bool has_more(const struct end *end, int side)
{
    return end->written < scenario.writes[side] && !end->has_shut_writing;
}

static uint8_t next_token(struct end *end)
{
    return TOKEN_PAYLOAD + end->written++;
}

static bool write_to_kernel(struct world *world, int side, bool is_seen)
{
    if (!kernel_has_room(world, side))
        return false;

    const uint8_t token = next_token(&world->end[side]);

    kernel_write(world, side, token);
    if (is_seen)
        executor_tell_moved(world, side, EVENT_WROTE, SOURCE_TCP, token);
    return true;
}

bool program_write(struct world *world, int side)
{
    struct end *end = &world->end[side];
    const struct stream *stream = stream_in_use(world, side);

    if (!may_call(world, side) || !has_more(end, side))
        return false;
    switch (stream ? stream_sink(stream) : SINK_TCP) {
    case SINK_TCP:
        return write_to_kernel(world, side, stream);
    case SINK_HOLD:
        if (end->backlog.length * WORD < stream->tx.hold_size)
            queue_add(&end->backlog, next_token(end));
        tell(world, side, EVENT_HELD_UP);
        return true;
    case SINK_CHANNEL:
        if (!leg_has_room(world, side))
            return false;
        leg_send(world, side, next_token(end));
        end->is_driving = !executor_is_steady(world, side);
        return true;
    default:
        return false;
    }
}

static bool write_large(struct world *world, int side, unsigned most,
                        bool (*open)(struct world *world, int side, unsigned count))
{
    const struct end *end = &world->end[side];
    const struct stream *stream = stream_in_use(world, side);

    return scenario.zero_copy && stream && may_call(world, side) && has_more(end, side) &&
           stream_sink(stream) == SINK_CHANNEL && executor_is_steady(world, side) &&
           open(world, side, min_size(most, scenario.writes[side] - end->written));
}

bool program_advertise(struct world *world, int side)
{
    return write_large(world, side, ADVERT_MOST, transfer_advertise);
}

bool program_lend(struct world *world, int side)
{
    return write_large(world, side, world->sdp[side].lent ? 1 : 2, transfer_lend);
}

bool program_write_to_offer(struct world *world, int side)
{
    return write_large(world, side, 1, transfer_write);
}

/* One beside a write that has yet to return has no place in the order. */
bool program_write_hidden(struct world *world, int side)
{
    struct end *end = &world->end[side];
    const struct stream *stream = executor_stream(world, side);

    if (end->program != PROGRAM_RUNNING || !stream || !has_more(end, side) ||
        world->sdp[side].source != ADVERT_CLOSED || !write_to_kernel(world, side, false))
        return false;
    end->owes_audit = true;
    promise_note_hidden_write(world, side);
    return true;
}

static bool read_from_kernel(struct world *world, int side, bool is_seen)
{
    if (kernel_unread(world, side) > 0) {
        const uint8_t token = kernel_read(world, side);

        promise_check_word(world, side, token);
        if (is_seen)
            executor_tell_moved(world, side, EVENT_READ, SOURCE_TCP, token);
    } else if (world->wire[!side].fin_has_arrived) {
        promise_check_clean_end(world, side);
    } else if (world->is_reset) {
        world->end[side].has_seen_end = true;
    } else {
        return false;
    }
    return true;
}

static void read_from_spare(struct world *world, int side, uint64_t place)
{
    const struct end *end = &world->end[side];

    if (!expect(place >= end->spare_from && place < end->spare_to, "it reads outside the spare"))
        return;
    promise_check_word(world, side, world->leg[!side].words.at[place]);
    executor_tell_moved(world, side, EVENT_READ, SOURCE_SPARE, 0);
}

static bool read_from_channel(struct world *world, int side)
{
    if (world->sdp[side].sink != SINK_CLOSED)
        return false;
    if (world->leg[!side].consumed == world->leg[!side].landed_words)
        return executor_stream(world, side)->rx.stop == RX_UNSTOPPED && transfer_fetch(world, side);
    expect(world->end[side].link != LINK_DESTROYED, "it reads a destroyed channel");
    promise_check_word(world, side, leg_consume(world, side));
    world->end[side].is_driving = !executor_is_steady(world, side);
    return true;
}

bool program_read(struct world *world, int side)
{
    const struct end *end = &world->end[side];
    const struct stream *stream = stream_in_use(world, side);

    if (end->has_seen_end || (end->program != PROGRAM_RUNNING && end->program != PROGRAM_PLAIN) ||
        (stream && (!executor_is_idle(world, side) || executor_must_inspect(world, side))))
        return false;
    switch (stream ? source_next(stream).source : SOURCE_TCP) {
    case SOURCE_TCP:
        return read_from_kernel(world, side, stream);
    case SOURCE_CHANNEL:
        return read_from_channel(world, side);
    case SOURCE_SPARE:
        read_from_spare(world, side, stream->rx.position / WORD);
        return true;
    case SOURCE_END:
        promise_check_clean_end(world, side);
        return true;
    default:
        return false;
    }
}

static bool reads_channel(const struct world *world, int side)
{
    const struct stream *stream = executor_stream(world, side);

    return scenario.zero_copy && stream && world->end[side].program == PROGRAM_RUNNING &&
           executor_is_idle(world, side) && stream->rx.state == RX_CHANNEL &&
           executor_is_steady(world, side);
}

bool program_offer(struct world *world, int side)
{
    return reads_channel(world, side) && transfer_offer(world, side);
}

/* As a peek does, or a read that is too small. */
bool program_decline(struct world *world, int side)
{
    if (!world->sdp[side].advertised || !reads_channel(world, side))
        return false;
    transfer_decline(world, side);
    chunks_transmit(world, side);
    return true;
}

/* Nothing can save one that takes a proof, a record or an overlap, or that races the library. */
bool program_read_hidden(struct world *world, int side)
{
    struct end *end = &world->end[side];

    if (end->program != PROGRAM_RUNNING || !end->stream || end->is_driving ||
        world->sdp[side].sink != SINK_CLOSED ||
        executor_stream(world, side)->rx.state < RX_CHANNEL || kernel_unread(world, side) == 0 ||
        world->wire[!side].words.at[0] != TOKEN_PAYLOAD + end->read)
        return false;
    end->owes_inspection = true;
    return read_from_kernel(world, side, false);
}

static void go_back(struct world *world, int side)
{
    world->end[side].has_gone_back = true;
    executor_tell(
        world, side,
        (struct stream_event){.type = EVENT_GO_BACK, .cause = {DETAIL_WINDOW_FULL, false}});
}

bool program_go_back(struct world *world, int side)
{
    if (!world->end[side].stream || !executor_is_idle(world, side) ||
        world->end[side].has_gone_back)
        return false;
    go_back(world, side);
    return true;
}

static void shut(struct world *world, int side, enum event_type type)
{
    world->end[side].has_shut_writing = true;
    if (stream_in_use(world, side))
        tell(world, side, type);
    else
        kernel_send_fin(world, side);
}

bool program_shut_write(struct world *world, int side)
{
    if (!may_call(world, side) || world->end[side].has_shut_writing)
        return false;
    shut(world, side, EVENT_SHUT_WRITE);
    return true;
}

/* The kernel is told of the writing half only, since it would answer a replay with a reset. */
bool program_shut_both(struct world *world, int side)
{
    if (!may_call(world, side) || world->end[side].has_shut_reading || !stream_in_use(world, side))
        return false;
    world->end[side].has_shut_reading = true;
    shut(world, side, EVENT_SHUT_BOTH);
    return true;
}

static bool begin_close(struct world *world, int side, enum event_type event)
{
    const bool aborts = event == EVENT_ABORT;
    struct end *end = &world->end[side];
    const struct stream *stream = executor_stream(world, side);

    if (!may_call(world, side) || !executor_is_idle(world, side))
        return false;
    /* What is unread is judged after a look. */
    if (stream && (executor_must_inspect(world, side) ||
                   (stream->rx.state == RX_CHANNEL &&
                    stream->rx.position != world->leg[!side].consumed * WORD)))
        return false;
    end->aborts = aborts || (stream_in_use(world, side) &&
                             source_available(stream, kernel_unread(world, side) * WORD) > 0);
    if (aborts)
        world->reset_is_allowed = EXCEPTION_AS_TCP;
    end->has_shut_writing = true;
    end->program = PROGRAM_CLOSED;
    tell(world, side, end->aborts ? EVENT_ABORT : event);
    return true;
}

bool program_close(struct world *world, int side)
{
    return begin_close(world, side, EVENT_CLOSE);
}

bool program_begin_exit(struct world *world, int side)
{
    return begin_close(world, side, EVENT_EXIT);
}

bool program_abort(struct world *world, int side)
{
    return begin_close(world, side, EVENT_ABORT);
}

static bool part(struct world *world, int side, enum program from, enum program to)
{
    struct end *end = &world->end[side];

    if (end->program != from || !end->stream || end->has_stand_in || !executor_is_idle(world, side))
        return false;
    end->program = to;
    end->has_detached |= to != PROGRAM_EXITING;
    if (to != PROGRAM_EXITING)
        go_back(world, side);
    tell(world, side, EVENT_PART);
    end->wants_input = true;
    return true;
}

bool program_exit(struct world *world, int side)
{
    return part(world, side, PROGRAM_CLOSED, PROGRAM_EXITING);
}

bool program_escape(struct world *world, int side)
{
    return part(world, side, PROGRAM_RUNNING, PROGRAM_ESCAPING);
}

bool program_change_user(struct world *world, int side)
{
    return part(world, side, PROGRAM_RUNNING, PROGRAM_CHANGING_USER);
}

/* After an escape the stream may live on beside the holder, or vanish. */
bool program_exec(struct world *world, int side)
{
    if (world->end[side].program != PROGRAM_PLAIN || !world->end[side].stream ||
        !executor_is_idle(world, side))
        return false;
    executor_forget(world, side);
    return true;
}

static void vanish(struct world *world, int side)
{
    struct end *end = &world->end[side];

    kernel_close(world, side, end->aborts || executor_is_guarded(world, side));
    executor_forget(world, side);
    end->program = PROGRAM_GONE;
    end->has_shut_writing = true;
    end->has_seen_end = end->has_shut_reading = end->has_stand_in = end->aborts = false;
}

bool program_die(struct world *world, int side)
{
    if (!world->end[side].stream)
        return false;
    promise_note_death(world, side);
    vanish(world, side);
    return true;
}

/* A stand-in gives what the library would have, so the program goes on as if it had not escaped. */
static bool end_escape(struct world *world, int side, const struct stream *stream)
{
    struct end *end = &world->end[side];

    if (!stream || stream_may_part(stream)) {
        end->program = PROGRAM_PLAIN;
        tell(world, side, EVENT_PARTED);
    } else if (!source_needs_spare(&stream->rx) ||
               (stream->rx.state != RX_DRAINING && !end->has_shut_reading)) {
        return false;
    } else if (stream->rx.has_fin || stream->rx.writer_has_shut || end->has_shut_reading) {
        end->program = PROGRAM_RUNNING;
        end->has_stand_in = true;
    } else {
        world->reset_is_allowed = EXCEPTION_NO_STAND_IN;
        executor_tell(
            world, side,
            (struct stream_event){.type = EVENT_RESET, .cause = {DETAIL_LEFT_UNREAD, true}});
    }
    return true;
}

static bool may_close(const struct world *world, int side, const struct stream *stream)
{
    const struct wire *wire = &world->wire[side];

    return stream_has_sent_all(stream) &&
           (world->end[side].program == PROGRAM_EXITING || stream_may_part(stream) ||
            wire->arrived == wire->words.length || world->is_reset);
}

bool program_go_on(struct world *world, int side)
{
    const struct stream *stream = executor_stream(world, side);

    if (!executor_is_idle(world, side))
        return false;
    switch (world->end[side].program) {
    case PROGRAM_ESCAPING:
        return end_escape(world, side, stream);
    case PROGRAM_CHANGING_USER:
        if (world->sdp[side].sink != SINK_CLOSED ||
            (stream && !stream_may_part(stream) && !stream_is_spent(stream)))
            return false;
        executor_drop_channel(world, side);
        world->end[side].program = PROGRAM_RUNNING;
        return true;
    case PROGRAM_CLOSED:
    case PROGRAM_EXITING:
        if (stream && !may_close(world, side, stream))
            return false;
        vanish(world, side);
        return true;
    default:
        return false;
    }
}
