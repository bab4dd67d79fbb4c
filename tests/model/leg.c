#include "tests/model/leg.h"

#include "stream/state.h"
#include "tests/model/chunks.h"
#include "tests/model/pool.h"
#include "tests/model/transfer.h"
#include "tests/model/verdict.h"

struct posting {
    struct control_message message;
    uint64_t follows; /* so many words */
};

static struct pool postings = {.item_size = sizeof(struct posting)};

static const struct posting *posting_at(const struct leg *leg, unsigned place)
{
    return pool_item(&postings, leg->messages.at[place]);
}

uint32_t leg_posting_type(uint8_t posting)
{
    return ((const struct posting *)pool_item(&postings, posting))->message.type;
}

bool leg_is_broken(const struct world *world)
{
    return world->is_cut || world->end[0].link != LINK_UP || world->end[1].link != LINK_UP;
}

bool leg_has_room(const struct world *world, int side)
{
    const struct leg *leg = &world->leg[side];

    return world->end[side].link == LINK_UP && world->sdp[side].source == ADVERT_CLOSED &&
           leg->words.length - leg->released < scenario.window;
}

static bool land_one(struct world *world, int side)
{
    struct leg *leg = &world->leg[side];

    if (world->end[!side].link != LINK_UP)
        return false;
    if (scenario.zero_copy)
        return chunks_land(world, side);
    if (leg->landed_messages < leg->messages.length &&
        posting_at(leg, leg->landed_messages)->follows == leg->landed_words)
        leg->landed_messages++;
    else if (leg->landed_words < leg->words.length)
        leg->landed_words++;
    else
        return false;
    return true;
}

bool leg_land(struct world *world, int side)
{
    if (!land_one(world, side))
        return false;
    while (scenario.is_coarse && land_one(world, side))
        continue;
    return true;
}

static void dispatch(struct world *world, int side)
{
    if (scenario.zero_copy)
        chunks_transmit(world, side);
    else if (scenario.is_lossy)
        world->leg[side].is_unconfirmed = true;
    else
        leg_land(world, side);
}

void leg_send(struct world *world, int side, uint8_t token)
{
    struct leg *leg = &world->leg[side];

    expect(!leg->is_ended, "payload follows its end");
    queue_add(&leg->words, token);
    leg->payload_is_unconfirmed = scenario.is_lossy;
    if (scenario.zero_copy) {
        transfer_recall(&world->sdp[side]);
        world->sdp[side].kept++;
        world->sdp[side].has_target = false;
    }
    dispatch(world, side);
}

static void count_message(struct leg *leg, uint32_t type)
{
    leg->closing_messages += control_is_closing(type);
    expect(leg->closing_messages <= CONTROL_MOST_CLOSING, "too many closing messages");
    if (leg->closing_messages > verdict.most_closing_messages)
        verdict.most_closing_messages = leg->closing_messages;
    if (leg->messages.length > verdict.most_outstanding_messages)
        verdict.most_outstanding_messages = leg->messages.length;
}

_Static_assert(sizeof((struct queue *)0)->at <= CONTROL_BACKLOG, "a full queue is a fault");

void leg_add_posting(struct world *world, int side, uint8_t posting)
{
    if (world->end[!side].link != LINK_DESTROYED)
        queue_add(&world->leg[side].messages, posting);
    else
        world->leg[side].has_lost_message = true;
}

static void queue_posting(struct sdp *sdp, uint32_t posting)
{
    queue_add(&sdp->controls, posting);
    transfer_recall(sdp);
    transfer_cancel_offer(sdp);
}

void leg_post(struct world *world, int side, const struct control_message *message)
{
    struct leg *leg = &world->leg[side];
    struct posting posting;

    if (world->end[side].link != LINK_UP)
        return;
    memset(&posting, 0, sizeof posting);
    posting.message.type = message->type;
    memcpy(posting.message.value, message->value, sizeof message->value);
    /* The buffers are too small for a real lag, so the offer is made to look old. */
    if (message->type == CONTROL_OFFER && scenario.reader_lags)
        posting.message.value[0] -= 2 * NEARLY_CAUGHT_UP;
    posting.follows = scenario.zero_copy ? 0 : leg->words.length;

    const uint32_t number = pool_number(&postings, &posting);

    expect(number <= UINT8_MAX, "the model is too small");
    if (scenario.zero_copy)
        queue_posting(&world->sdp[side], number);
    else
        leg_add_posting(world, side, (uint8_t)number);
    leg->is_ended |= control_ends_payload(message->type);
    count_message(leg, message->type);
    dispatch(world, side);
}

bool leg_has_message(const struct world *world, int side)
{
    const struct leg *leg = &world->leg[!side];

    return leg->landed_messages > 0 && (world->sdp[side].sink == SINK_CLOSED ||
                                        !control_ends_payload(posting_at(leg, 0)->message.type));
}

size_t leg_take_messages(struct world *world, int side, struct control_message *messages)
{
    struct leg *leg = &world->leg[!side];
    size_t count = 0;

    for (; leg_has_message(world, side); leg->landed_messages--) {
        messages[count++] = posting_at(leg, 0)->message;
        queue_take(&leg->messages);
    }
    return count;
}

static bool has_landed(const struct world *world, int side)
{
    const struct leg *leg = &world->leg[side];

    if (scenario.zero_copy)
        return world->sdp[side].flight.length == 0;
    return leg->landed_words == leg->words.length && leg->landed_messages == leg->messages.length;
}

bool leg_confirm(struct world *world, int side)
{
    struct leg *leg = &world->leg[side];

    if (!leg->is_unconfirmed || world->end[side].link != LINK_UP || leg->has_lost_message ||
        !has_landed(world, side))
        return false;
    leg->is_unconfirmed = false;
    leg->payload_is_unconfirmed &=
        !chunks_are_delivered(world, side) || world->sdp[side].source != ADVERT_CLOSED;
    return true;
}

bool leg_release(struct world *world, int side)
{
    struct leg *leg = &world->leg[side];

    if (leg->released >= leg->consumed || world->end[side].link != LINK_UP)
        return false;
    /* Only an RdmaRdCompl reports what has been fetched. */
    if (scenario.zero_copy &&
        (leg->consumed > world->sdp[side].posted || world->sdp[side].is_reclaimed))
        return false;
    leg->released = leg->consumed;
    return true;
}

uint8_t leg_consume(struct world *world, int side)
{
    struct leg *leg = &world->leg[!side];
    const uint8_t token = leg->words.at[leg->consumed++];

    if (!scenario.is_lossy)
        leg_release(world, !side);
    return token;
}

static void end_link(struct world *world, int side)
{
    if (world->end[side].link != LINK_UP)
        return;
    if (scenario.zero_copy)
        transfer_fail(world, side);
    world->end[side].link = LINK_FAILED;
}

void leg_fail(struct world *world, int side)
{
    end_link(world, side);
    world->has_lost_channel = true;
}

bool leg_notice_death(struct world *world, int side)
{
    struct end *end = &world->end[side];

    if (end->link != LINK_UP || !leg_is_broken(world))
        return false;
    end_link(world, side);
    end->sees_hang_up = !world->is_cut;
    return true;
}

struct channel_view leg_view(const struct world *world, int side)
{
    const struct leg *in = &world->leg[!side];
    const struct leg *out = &world->leg[side];
    const struct sdp *sdp = &world->sdp[side];
    struct channel_view view;

    memset(&view, 0, sizeof view);
    if (world->end[side].link == LINK_DESTROYED)
        return view;
    view.advert_is_open = sdp->source != ADVERT_CLOSED;
    view.fetch_is_open = sdp->sink != SINK_CLOSED;
    view.stranded = sdp->is_stranded ? (sdp->kept - sdp->posted) * WORD : 0;
    view.arrived = (view.fetch_is_open ? in->consumed : in->landed_words) * WORD;
    view.consumed = in->consumed * WORD;
    view.extent = out->words.length * WORD;
    view.released = out->released * WORD;
    view.failure = world->end[side].link == LINK_UP ? REASON_NONE : REASON_LINK_FAILED;
    view.hung_up = world->end[side].sees_hang_up;
    view.delivered = chunks_are_delivered(world, side);
    return view;
}

void leg_destroy(struct world *world, int side)
{
    const struct queue flight = world->sdp[side].flight;

    memset(&world->sdp[side], 0, sizeof world->sdp[side]);
    world->sdp[side].flight = flight;
    world->end[side].link = LINK_DESTROYED;
    world->end[side].sees_hang_up = false;
    world->leg[side].released = world->leg[side].closing_messages = 0;
    world->leg[side].is_unconfirmed = world->leg[side].payload_is_unconfirmed = false;
    world->leg[!side].has_lost_message |=
        world->leg[!side].landed_messages < world->leg[!side].messages.length;
    world->leg[!side].messages = (struct queue){0};
    world->leg[!side].landed_messages = 0;
}
