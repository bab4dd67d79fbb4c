#include "tests/model/executor.h"

#include "tests/model/chunks.h"
#include "tests/model/describe.h"
#include "tests/model/kernel.h"
#include "tests/model/leg.h"
#include "tests/model/pool.h"
#include "tests/model/scrub.h"
#include "tests/model/transfer.h"
#include "tests/model/verdict.h"

static struct pool streams = {.item_size = sizeof(struct stream)};
static struct pool inputs = {.item_size = sizeof(struct tcp_input)};
static struct pool outputs = {.item_size = sizeof(struct tcp_output)};
static struct pool actions = {.item_size = sizeof(struct stream_action)};

const struct stream *executor_stream(const struct world *world, int side)
{
    return world->end[side].stream ? pool_item(&streams, world->end[side].stream - 1) : NULL;
}

static bool may_shift(int side)
{
    return side == 0 || scenario.is_two_way;
}

void executor_begin(struct world *world, int side)
{
    const uint64_t identity[] = {token_to_word(TOKEN_IDENTITY), token_to_word(TOKEN_IDENTITY + 1)};
    struct stream_terms terms;
    struct stream stream;

    memset(&terms, 0, sizeof terms);
    terms.lossless = !scenario.is_lossy;
    terms.authenticated = terms.lossless && !scenario.is_foreign;
    terms.is_exposed = scenario.is_exposed;
    terms.skips_digest = !scenario.needs_digest && !scenario.is_foreign;
    terms.window = 8 * WORD; /* for a hold of one word */
    terms.reclaim_limit = (scenario.window + (scenario.zero_copy ? ADVERT_MOST : 0)) * WORD;
    memcpy(terms.identity, identity, sizeof terms.identity);
    terms.random.nonce[1] = (uint64_t)side;
    for (int i = 0; i < 2; i++) {
        terms.random.secret[i] = token_to_word(TOKEN_SECRET + i);
        terms.random.marker[i] = token_to_word(TOKEN_MARKER + i);
    }
    stream_begin(&stream, &terms);
    world->end[side].stream = pool_number(&streams, &stream) + 1;
    world->end[side].link = LINK_UP;
    world->end[side].is_driving = true;
}

void executor_forget(struct world *world, int side)
{
    struct end *end = &world->end[side];

    leg_destroy(world, side);
    end->stream = end->input = end->output = end->spare_from = end->spare_to = 0;
    end->actions = end->backlog = (struct queue){0};
    end->is_driving = end->wants_input = end->wants_output = end->has_edge = false;
    end->owes_audit = end->owes_inspection = end->has_gone_back = false;
    if (!world->end[!side].stream) {
        memset(world->leg, 0, sizeof world->leg);
        memset(world->sdp, 0, sizeof world->sdp);
        world->is_cut = false;
    }
}

/* Leaves out what the action does not use. A prefix is kept as its tokens, in a message's place. */
static uint32_t number_action(const struct stream_action *action)
{
    struct stream_action kept;

    memset(&kept, 0, sizeof kept);
    kept.type = action->type;
    if (action->type == ACTION_POST) {
        kept.message.type = action->message.type;
        memcpy(kept.message.value, action->message.value, sizeof kept.message.value);
        /* Nothing depends on a detail, and it would multiply the states. */
        if (kept.message.type == CONTROL_RETURN)
            kept.message.value[2] = DETAIL_NONE;
    } else if (action->type == ACTION_PREPEND) {
        for (size_t at = 0; at < action->prefix.length; at += WORD) {
            uint64_t word;

            memcpy(&word, (const char *)action->prefix.bytes + at, WORD);
            ((uint8_t *)kept.message.value)[kept.message.type++] = token_of_word(word);
        }
    } else if (action->type == ACTION_SWALLOW) {
        kept.length = action->length;
    } else if (action->type == ACTION_RECLAIM) {
        kept.offset = action->offset;
    } else if (action->type == ACTION_RESET) {
        kept.reason = detail_reason(action->detail);
    }
    return pool_number(&actions, &kept);
}

static size_t feed(struct world *world, int side, const struct stream_event *event)
{
    struct end *end = &world->end[side];
    const char *before = (const char *)executor_stream(world, side);
    struct stream_actions asked;
    struct stream stream;

    memcpy(&stream, before, sizeof stream);
    asked.count = 0;
    stream_step(&stream, event, &asked);
    for (size_t i = 0; i < asked.count; i++) {
        const struct stream_action *action = &asked.list[i];

        expect(action->type != ACTION_RESET || action->detail != DETAIL_UNSEEN_WRITE ||
                   end->has_written_hidden,
               "a reset is blamed on a hidden write that nobody made");
        queue_add(&end->actions, number_action(action));
    }
    if (event->type == EVENT_LOOK)
        scrub(&stream);
    if (memcmp(before, (const char *)&stream, sizeof stream) != 0)
        end->stream = pool_number(&streams, &stream) + 1;
    return asked.count;
}

static void feed_moved(struct world *world, int side, enum event_type type, enum source source,
                       uint8_t token)
{
    const uint64_t word = token_to_word(token);
    const struct cursor bytes = cursor_of(&word, WORD);

    feed(world, side, &(struct stream_event){.type = type, .moved = {source, &bytes, WORD}});
}

static void swallow(struct world *world, int side, size_t length)
{
    for (; length > 0 && kernel_unread(world, side) > 0; length -= WORD)
        kernel_read(world, side);
    expect(length == 0 || world->is_reset, "it swallows bytes that are not there");
}

static void save(struct world *world, int side)
{
    expect(world->end[side].link != LINK_DESTROYED, "it saves from a destroyed channel");
    world->end[side].spare_from = world->leg[!side].consumed;
    world->end[side].spare_to = world->leg[!side].landed_words;
}

static void end_sending(struct world *world, int side)
{
    if (world->end[side].link == LINK_DESTROYED)
        return;
    world->leg[side].is_ended = true;
    if (scenario.zero_copy)
        transfer_reclaim(world, side);
}

static void reclaim(struct world *world, int side, uint64_t from)
{
    struct leg *leg = &world->leg[side];

    expect(world->end[side].link != LINK_DESTROYED, "it reclaims from a destroyed channel");
    if (expect(from <= leg->words.length, "it reclaims what was never sent"))
        queue_prepend(&world->end[side].backlog, leg->words.at + from, leg->words.length - from);
    end_sending(world, side);
}

static void flush(struct world *world, int side)
{
    struct queue *backlog = &world->end[side].backlog;

    while (backlog->length > 0 && kernel_write(world, side, backlog->at[0]))
        feed_moved(world, side, EVENT_WROTE, SOURCE_TCP, queue_take(backlog));
}

static void release(struct world *world, int side)
{
    struct queue *backlog = &world->end[side].backlog;

    while (backlog->length > 0 && leg_has_room(world, side))
        leg_send(world, side, queue_take(backlog));
}

static void perform(struct world *world, int side, const struct stream_action *action)
{
    struct end *end = &world->end[side];

    describe_action(action);
    switch (action->type) {
    case ACTION_POST:
        leg_post(world, side, &action->message);
        break;
    case ACTION_INSPECT:
        end->wants_input = true;
        break;
    case ACTION_MEASURE:
        end->wants_output = true;
        break;
    case ACTION_SWALLOW:
        swallow(world, side, action->length);
        end->wants_input = true;
        break;
    case ACTION_SAVE:
        save(world, side);
        break;
    case ACTION_DECLINE:
        transfer_decline(world, side);
        chunks_transmit(world, side);
        break;
    case ACTION_WITHDRAW:
        transfer_withdraw(world, side);
        chunks_transmit(world, side);
        break;
    case ACTION_RECLAIM:
        reclaim(world, side, action->offset / WORD);
        break;
    case ACTION_PREPEND:
        queue_prepend(&end->backlog, (const uint8_t *)action->message.value, action->message.type);
        break;
    case ACTION_FLUSH:
        flush(world, side);
        break;
    case ACTION_RELEASE:
        release(world, side);
        break;
    case ACTION_DISCARD:
        end->backlog = (struct queue){0};
        end_sending(world, side);
        break;
    case ACTION_WIDEN:
        world->wire[side].is_wide = true;
        break;
    case ACTION_SEND_FIN:
        kernel_send_fin(world, side);
        break;
    case ACTION_FAIL:
        leg_fail(world, side);
        break;
    case ACTION_RESET:
        expect(action->reason != REASON_PROTOCOL, "an honest peer is taken for a malformed one");
        kernel_reset(world, side);
        break;
    default:
        break;
    }
}

/* Nobody else can tell when the other actions happen, so they need no step of their own. */
static bool is_visible(enum action_type type)
{
    return type == ACTION_POST || type == ACTION_SWALLOW || type == ACTION_FLUSH ||
           type == ACTION_RELEASE || type >= ACTION_SEND_FIN;
}

static void perform_some(struct world *world, int side, unsigned visible)
{
    struct queue *pending = &world->end[side].actions;

    while (pending->length > 0) {
        const struct stream_action action =
            *(const struct stream_action *)pool_item(&actions, pending->at[0]);

        if (is_visible(action.type) && visible-- == 0)
            return;
        queue_take(pending);
        perform(world, side, &action);
    }
}

static void observe(struct world *world, int side)
{
    struct end *end = &world->end[side];
    struct tcp_input input;
    struct tcp_output output;

    if (end->wants_input) {
        kernel_inspect(world, side, stream_wants_head(executor_stream(world, side)), &input);
        end->input = pool_number(&inputs, &input) + 1;
        end->has_read_unseen |= end->owes_inspection && input.read == NOWHERE;
        end->owes_inspection = false;
    }
    if (end->wants_output) {
        kernel_measure(world, side, &output);
        end->output = pool_number(&outputs, &output) + 1;
        end->owes_audit = false;
    }
    trace(" observes%s%s", end->wants_input ? " input" : "", end->wants_output ? " output" : "");
    end->wants_input = end->wants_output = false;
    end->is_driving = true;
}

static void cut_if_exposed(struct world *world, int side)
{
    const struct tx *tx = &executor_stream(world, side)->tx;

    if (!scenario.is_exposed || tx->flush != FLUSH_BLOCKED || tx->course == COURSE_PART)
        return;
    feed(world, side, &(struct stream_event){.type = EVENT_PART});
    world->end[side].is_driving = world->end[side].has_detached = true;
}

static void look(struct world *world, int side)
{
    struct end *end = &world->end[side];
    struct control_message messages[CONTROL_BACKLOG];
    const bool is_seen = end->program != PROGRAM_PLAIN;

    transfer_progress(world, side);

    const struct look look = {
        .input = end->input ? pool_item(&inputs, end->input - 1) : NULL,
        .output = end->output ? pool_item(&outputs, end->output - 1) : NULL,
        .view = leg_view(world, side),
        .messages = messages,
        .message_count = end->link == LINK_DESTROYED ? 0 : leg_take_messages(world, side, messages),
        .backlog = end->backlog.length * WORD,
        .may_offer = is_seen && may_shift(!side),
        .may_shift = is_seen && may_shift(side),
    };

    end->input = end->output = 0;
    end->has_stranded |= look.view.stranded > 0;
    end->is_driving = feed(world, side, &(struct stream_event){EVENT_LOOK, {&look}}) > 0;
    describe_look(&look, executor_stream(world, side));
    cut_if_exposed(world, side);
    perform_some(world, side, 0);
}

void executor_tell(struct world *world, int side, struct stream_event event)
{
    if (!world->end[side].stream)
        return;
    feed(world, side, &event);
    world->end[side].is_driving = true;
    perform_some(world, side, 0);
}

void executor_tell_moved(struct world *world, int side, enum event_type type, enum source source,
                         uint8_t token)
{
    if (!world->end[side].stream)
        return;
    feed_moved(world, side, type, source, token);
    world->end[side].is_driving = true;
}

void executor_drop_channel(struct world *world, int side)
{
    if (world->end[side].link == LINK_DESTROYED)
        return;
    executor_tell(world, side, (struct stream_event){.type = EVENT_DROP});
    leg_destroy(world, side);
}

bool executor_is_steady(const struct world *world, int side)
{
    return stream_is_steady(executor_stream(world, side), may_shift(!side), may_shift(side));
}

/* It does so before every such read, but only after a hidden one does that show more than an edge.
 */
bool executor_must_inspect(const struct world *world, int side)
{
    return world->end[side].owes_inspection && source_vets_tcp(executor_stream(world, side));
}

bool executor_is_guarded(const struct world *world, int side)
{
    const struct stream *stream = executor_stream(world, side);
    const struct end *end = &world->end[side];

    return stream && (stream_needs_guard(stream) || end->backlog.length * WORD > stream->backlog ||
                      (stream->tx.state == TX_CHANNEL && world->leg[side].payload_is_unconfirmed));
}

bool executor_step(struct world *world, int side)
{
    const struct end *end = &world->end[side];

    if (!end->is_driving)
        return false;
    if (end->actions.length > 0)
        perform_some(world, side, 1);
    else if (end->wants_input || end->wants_output)
        observe(world, side);
    else
        look(world, side);
    return true;
}

static bool may_start(const struct world *world, int side)
{
    return world->end[side].stream && executor_is_idle(world, side);
}

static bool has_news(const struct world *world, int side)
{
    const struct stream *stream = executor_stream(world, side);
    const struct channel_view view = leg_view(world, side);

    return stream->channel == CHANNEL_UP &&
           (view.failure || leg_has_message(world, side) || transfer_is_due(world, side) ||
            (view.delivered && stream_awaits_delivery(stream)));
}

bool executor_look_on_news(struct world *world, int side)
{
    if (!may_start(world, side) || !has_news(world, side))
        return false;
    look(world, side);
    return true;
}

bool executor_look_unasked(struct world *world, int side)
{
    if (!may_start(world, side) || has_news(world, side))
        return false;
    look(world, side);
    return true;
}

bool executor_look_on_edge(struct world *world, int side)
{
    struct end *end = &world->end[side];

    if (!may_start(world, side) || !end->has_edge)
        return false;
    end->has_edge = false;
    end->wants_input = end->wants_output = true;
    observe(world, side);
    return true;
}

bool executor_inspect(struct world *world, int side)
{
    if (!may_start(world, side) || !executor_must_inspect(world, side))
        return false;
    world->end[side].wants_input = true;
    observe(world, side);
    return true;
}

bool executor_audit(struct world *world, int side)
{
    if (!may_start(world, side) || !world->end[side].owes_audit)
        return false;
    world->end[side].wants_output = true;
    observe(world, side);
    return true;
}

static bool time_out(struct world *world, int side, unsigned among)
{
    const unsigned timers =
        may_start(world, side) ? stream_timers(executor_stream(world, side)) & among : 0;

    if (!timers)
        return false;
    executor_tell(world, side,
                  (struct stream_event){.type = EVENT_TIMEOUT, .timer = __builtin_ctz(timers)});
    return true;
}

bool executor_end_patience(struct world *world, int side)
{
    return time_out(world, side, 1 << TIMER_LINGER | 1 << TIMER_ANSWER | 1 << TIMER_RESET);
}

bool executor_end_doubt(struct world *world, int side)
{
    return time_out(world, side, 1 << TIMER_DOUBT);
}

bool executor_give_shift_up(struct world *world, int side)
{
    return time_out(world, side, 1 << TIMER_PROOF | 1 << TIMER_HOLD);
}

bool executor_tidy(struct world *world, int side)
{
    const struct stream *stream = executor_stream(world, side);

    if (!may_start(world, side) || world->sdp[side].sink != SINK_CLOSED)
        return false;
    if (world->end[side].link != LINK_DESTROYED && stream_is_spent(stream))
        executor_drop_channel(world, side);
    else if (stream_is_over(stream))
        executor_forget(world, side);
    else
        return false;
    return true;
}
