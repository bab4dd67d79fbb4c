#include "tests/model/chunks.h"

#include "tests/model/leg.h"
#include "tests/model/pool.h"
#include "tests/model/transfer.h"
#include "tests/model/verdict.h"

struct chunk {
    uint32_t type;
    uint16_t offset;
    uint16_t length;
};

static struct pool chunks = {.item_size = sizeof(struct chunk)};

void chunks_emit(struct world *world, int side, enum chunk_type type, unsigned offset,
                 unsigned length)
{
    const struct chunk chunk = {type, (uint16_t)offset, (uint16_t)length};

    queue_add(&world->sdp[side].flight, pool_number(&chunks, &chunk));
    world->leg[side].is_unconfirmed = true;
}

static void pay(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];
    const enum chunk_type type = __builtin_ctz(sdp->owed);
    const uint8_t offsets[] = {[CHUNK_RD_COMPL] = world->leg[!side].consumed,
                               [CHUNK_SEND_SM] = sdp->declined_at,
                               [CHUNK_RECALL] = sdp->posted,
                               [CHUNK_SINK_CANCEL] = sdp->sink_at,
                               [CHUNK_CANCEL_ACK] = sdp->cancelled_at};

    sdp->owed &= ~(1U << type);
    chunks_emit(world, side, type, offsets[type], 0);
    if (type == CHUNK_SEND_SM)
        sdp->declined_at = 0;
    else if (type == CHUNK_CANCEL_ACK)
        sdp->cancelled_at = 0;
}

static void emit_control(struct world *world, int side, uint8_t posting)
{
    leg_add_posting(world, side, posting);
    chunks_emit(world, side,
                control_ends_payload(leg_posting_type(posting)) ? CHUNK_DISCONN : CHUNK_CONTROL, 0,
                0);
}

bool chunks_are_sent(const struct sdp *sdp)
{
    return !sdp->owed && (sdp->lent || chunks_unsent(sdp) == 0) && sdp->controls.length == 0;
}

static bool emit_next(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    if (world->end[side].link != LINK_UP || chunks_are_sent(sdp))
        return false;
    if (sdp->owed)
        pay(world, side);
    else if (!sdp->lent && chunks_unsent(sdp) > 0)
        chunks_emit(world, side, CHUNK_DATA, sdp->posted++, 1);
    else
        emit_control(world, side, queue_take(&sdp->controls));
    return true;
}

void chunks_transmit(struct world *world, int side)
{
    while (!scenario.is_starved && emit_next(world, side))
        continue;
}

bool chunks_answer(struct world *world, int side)
{
    if (scenario.is_starved || !emit_next(world, side))
        return false;
    chunks_transmit(world, side);
    return true;
}

bool chunks_get_credit(struct world *world, int side)
{
    return scenario.is_starved && emit_next(world, side);
}

/* As sdp/mailbox.c: SHUTDOWN overtakes no payload, and LEAVE strands what it overtakes. */
bool chunks_spill(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];
    const struct queue queued = sdp->controls;
    const bool has_unsent = sdp->posted < sdp->kept;

    if (queued.length == 0 ||
        (queued.length == 1 && has_unsent && leg_posting_type(queued.at[0]) == CONTROL_SHUTDOWN))
        return false;
    sdp->controls = (struct queue){0};
    sdp->has_spilled = true;
    for (unsigned i = 0; i < queued.length; i++)
        sdp->is_stranded |= has_unsent && leg_posting_type(queued.at[i]) == CONTROL_LEAVE;
    for (unsigned i = 0; i < queued.length; i++)
        if (!has_unsent || leg_posting_type(queued.at[i]) != CONTROL_SHUTDOWN)
            emit_control(world, side, queued.at[i]);
        else if (!sdp->is_stranded)
            queue_add(&sdp->controls, queued.at[i]);
    return true;
}

bool chunks_are_delivered(const struct world *world, int side)
{
    const struct sdp *sdp = &world->sdp[side];

    return !world->leg[side].is_unconfirmed && chunks_unsent(sdp) == 0 &&
           sdp->controls.length == 0 && (sdp->has_spilled || !(sdp->owed & 1U << CHUNK_RD_COMPL));
}

/* The rest is sdp/intake.c and sdp/adverts.c. `side` is the end that takes the chunk in. */
static void take_data(struct world *world, int side, unsigned offset)
{
    struct sdp *sdp = &world->sdp[side];

    expect(!sdp->peer_is_done && !sdp->advertised, "Data comes out of turn");
    if (sdp->duplicates > 0)
        sdp->duplicates--;
    else
        expect(offset == world->leg[!side].landed_words++, "Data lands at another offset");
}

static void take_src_avail(struct world *world, int side, const struct chunk *chunk)
{
    struct sdp *sdp = &world->sdp[side];
    const bool brings_word = chunk->type != CHUNK_LENT_MORE;

    if (chunk->offset != world->leg[!side].landed_words + sdp->advertised)
        return;
    expect(!sdp->peer_is_done && sdp->duplicates == 0, "an advert comes out of turn");
    if (brings_word)
        take_data(world, side, chunk->offset);
    sdp->advertised += chunk->length - brings_word;
    sdp->adverts_are_lent = chunk->type != CHUNK_SRC_AVAIL;
    transfer_settle_offer(sdp);
    if (chunk->type == CHUNK_SRC_AVAIL)
        transfer_withdraw(world, side);
}

static void take_rd_compl(struct world *world, int side, unsigned offset)
{
    struct sdp *sdp = &world->sdp[side];
    const unsigned length = offset > sdp->posted ? offset - sdp->posted : 0;

    if (sdp->is_reclaimed)
        return;
    if (offset > world->leg[side].released)
        world->leg[side].released = offset;
    sdp->posted += length;
    if (sdp->offered)
        sdp->offered -= length;
    else if (sdp->lent)
        sdp->lent -= length;
    else if (length > 0)
        chunks_owe(sdp, CHUNK_RECALL);
}

static void take_send_sm(struct sdp *sdp, unsigned offset)
{
    if (offset != sdp->posted)
        return;
    transfer_recall(sdp);
    sdp->offered = 0;
}

static void take_recall(struct world *world, int side, unsigned offset)
{
    struct sdp *sdp = &world->sdp[side];

    expect(offset <= world->leg[!side].landed_words, "a recall leaves a hole");
    sdp->advertised = 0;
    sdp->declines = false;
    sdp->duplicates = world->leg[!side].landed_words - offset;
}

static void take_sink_avail(struct world *world, int side, unsigned offset)
{
    struct sdp *sdp = &world->sdp[side];

    if (sdp->is_reclaimed || sdp->offered)
        return;
    expect(offset <= sdp->posted, "an offer is for bytes that were never sent");
    sdp->has_target = offset == sdp->kept;
    if (offset > world->leg[side].released)
        world->leg[side].released = offset;
}

static void take_wr_compl(struct world *world, int side, unsigned offset)
{
    struct sdp *sdp = &world->sdp[side];

    expect(transfer_is_offering(sdp) && offset == sdp->sink_at &&
               offset == world->leg[!side].landed_words,
           "a Write lands in a buffer that is not on offer");
    world->leg[!side].landed_words++;
    sdp->is_filled = true;
}

static void take_control(struct world *world, int side, bool ends_payload)
{
    world->leg[!side].landed_messages++;
    world->sdp[side].peer_is_done |= ends_payload;
    if (ends_payload)
        transfer_decline(world, side);
}

static void take(struct world *world, int side, const struct chunk *chunk)
{
    struct sdp *sdp = &world->sdp[side];

    switch (chunk->type) {
    case CHUNK_DATA:
        take_data(world, side, chunk->offset);
        break;
    case CHUNK_CONTROL:
    case CHUNK_DISCONN:
        take_control(world, side, chunk->type == CHUNK_DISCONN);
        break;
    case CHUNK_RD_COMPL:
        take_rd_compl(world, side, chunk->offset);
        break;
    case CHUNK_SEND_SM:
        take_send_sm(sdp, chunk->offset);
        break;
    case CHUNK_SRC_CANCEL:
        transfer_decline(world, side);
        break;
    case CHUNK_RECALL:
        take_recall(world, side, chunk->offset);
        break;
    case CHUNK_SINK_AVAIL:
        take_sink_avail(world, side, chunk->offset);
        break;
    case CHUNK_SINK_CANCEL:
        sdp->has_target = false;
        sdp->cancelled_at = chunk->offset;
        chunks_owe(sdp, CHUNK_CANCEL_ACK);
        break;
    case CHUNK_CANCEL_ACK:
        if (chunk->offset == sdp->sink_at)
            transfer_settle_offer(sdp);
        break;
    case CHUNK_WR_COMPL:
        take_wr_compl(world, side, chunk->offset);
        break;
    default:
        take_src_avail(world, side, chunk);
    }
}

static void describe_chunk(const struct chunk *chunk)
{
    static const char *const names[] = {
        "RdmaRdCompl",   "SendSm",    "SrcAvailCancel", "Recall",     "SinkAvailCancel",
        "SinkCancelAck", "Data",      "control",        "DisConn",    "SrcAvail",
        "lent",          "more lent", "SinkAvail",      "RdmaWrCompl"};

    trace(" %s(%u)", names[chunk->type], chunk->offset);
}

bool chunks_land(struct world *world, int side)
{
    struct sdp *to = &world->sdp[!side];

    if (world->sdp[side].flight.length == 0)
        return false;

    const struct chunk chunk =
        *(const struct chunk *)pool_item(&chunks, queue_take(&world->sdp[side].flight));

    describe_chunk(&chunk);
    take(world, !side, &chunk);
    to->adverts_are_lent &= to->advertised > 0;
    if (!to->offered)
        to->owed &= ~(1U << CHUNK_SRC_CANCEL);
    if (to->peer_is_done || world->leg[side].landed_words != to->sink_at)
        transfer_settle_offer(to);
    return true;
}
