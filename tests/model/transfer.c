#include "tests/model/transfer.h"

#include "tests/model/chunks.h"
#include "tests/model/leg.h"
#include "tests/model/promise.h"
#include "tests/model/verdict.h"

static bool may_begin(const struct world *world, int side, unsigned mode)
{
    return (scenario.zero_copy & mode) && leg_has_room(world, side) &&
           chunks_are_sent(&world->sdp[side]);
}

static void take_on(struct world *world, int side, unsigned count)
{
    while (count-- > 0)
        queue_add(&world->leg[side].words, TOKEN_PAYLOAD + world->end[side].written++);
    world->leg[side].payload_is_unconfirmed = true;
    world->sdp[side].has_target = false;
}

bool transfer_advertise(struct world *world, int side, unsigned count)
{
    struct sdp *sdp = &world->sdp[side];

    if (!may_begin(world, side, ZCOPY_ADVERT) || sdp->lent || count < 2)
        return false;
    chunks_emit(world, side, CHUNK_SRC_AVAIL, sdp->kept, count);
    take_on(world, side, count);
    sdp->posted = ++sdp->kept;
    sdp->offered = count - 1;
    sdp->source = ADVERT_OFFERED;
    return true;
}

bool transfer_lend(struct world *world, int side, unsigned count)
{
    struct sdp *sdp = &world->sdp[side];
    const bool is_first = sdp->lent == 0;

    if (!may_begin(world, side, ZCOPY_LEND) || count <= is_first ||
        sdp->kept + count - world->leg[side].released > scenario.window)
        return false;
    chunks_emit(world, side, is_first ? CHUNK_LENT_AVAIL : CHUNK_LENT_MORE, sdp->kept, count);
    take_on(world, side, count);
    sdp->posted += is_first;
    sdp->kept += count;
    sdp->lent = sdp->kept - sdp->posted;
    return true;
}

bool transfer_write(struct world *world, int side, unsigned count)
{
    struct sdp *sdp = &world->sdp[side];

    if (!sdp->has_target || !may_begin(world, side, ZCOPY_WRITE) || sdp->lent)
        return false;
    chunks_emit(world, side, CHUNK_WR_COMPL, sdp->kept, count);
    take_on(world, side, count);
    sdp->posted += count;
    sdp->source = ADVERT_WRITING;
    return true;
}

static bool may_open(const struct world *world, int side)
{
    return world->end[side].link == LINK_UP && world->sdp[side].sink == SINK_CLOSED &&
           world->leg[!side].consumed == world->leg[!side].landed_words;
}

bool transfer_fetch(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    if (!sdp->advertised || !may_open(world, side))
        return false;
    sdp->sink = SINK_READING;
    sdp->sink_at = world->leg[!side].landed_words;
    sdp->reads_shelf = sdp->adverts_are_lent;
    return true;
}

bool transfer_offer(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    if (sdp->offers == scenario.offers || !may_open(world, side) || sdp->advertised ||
        sdp->duplicates || sdp->peer_is_done || !chunks_are_sent(sdp))
        return false;
    sdp->offers++;
    sdp->sink = SINK_OFFERED;
    sdp->sink_at = world->leg[!side].landed_words;
    chunks_emit(world, side, CHUNK_SINK_AVAIL, sdp->sink_at, 1);
    return true;
}

void transfer_withdraw(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    if (!sdp->offered || sdp->source != ADVERT_OFFERED || world->end[side].link != LINK_UP)
        return;
    sdp->source = ADVERT_WITHDRAWN;
    chunks_owe(sdp, CHUNK_SRC_CANCEL);
}

void transfer_decline(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    if (!sdp->advertised)
        return;
    sdp->declines = sdp->sink == SINK_READING || sdp->sink == SINK_READ;
    if (sdp->declines)
        return;
    sdp->advertised = 0;
    sdp->declined_at = world->leg[!side].landed_words;
    chunks_owe(sdp, CHUNK_SEND_SM);
}

void transfer_recall(struct sdp *sdp)
{
    if (sdp->lent)
        chunks_owe(sdp, CHUNK_RECALL);
    sdp->lent = 0;
}

void transfer_cancel_offer(struct sdp *sdp)
{
    if (sdp->sink != SINK_OFFERED)
        return;
    sdp->sink = SINK_CANCELLED;
    chunks_owe(sdp, CHUNK_SINK_CANCEL);
}

void transfer_settle_offer(struct sdp *sdp)
{
    if (!transfer_is_offering(sdp))
        return;
    sdp->sink = SINK_SETTLED;
    sdp->owed &= ~(1U << CHUNK_SINK_CANCEL);
}

void transfer_reclaim(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    transfer_recall(sdp);
    if (sdp->source == ADVERT_WRITING)
        leg_fail(world, side);
    transfer_withdraw(world, side);
    sdp->offered = 0;
    sdp->source = ADVERT_CLOSED;
    sdp->is_reclaimed = true;
    chunks_transmit(world, side);
}

/* An advert that the reader may have fetched from stays open, until it is reclaimed. */
void transfer_fail(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    world->leg[side].is_unconfirmed = !chunks_are_delivered(world, side);
    sdp->is_stranded |= chunks_unsent(sdp) > 0;
    sdp->controls = (struct queue){0};
    sdp->owed = sdp->lent = sdp->advertised = sdp->duplicates = 0;
    sdp->declined_at = sdp->cancelled_at = 0;
    sdp->has_target = sdp->declines = false;
    if (sdp->sink != SINK_CLOSED)
        sdp->sink = SINK_REVOKED;
    if (!sdp->offered && (sdp->source == ADVERT_OFFERED || sdp->source == ADVERT_WITHDRAWN))
        sdp->source = ADVERT_REVOKED;
}

bool transfer_is_due(const struct world *world, int side)
{
    const struct sdp *sdp = &world->sdp[side];

    return sdp->sink == SINK_READ || sdp->sink == SINK_REVOKED || sdp->source == ADVERT_REVOKED;
}

static void count_fetched(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];
    struct leg *in = &world->leg[!side];

    if (in->landed_words == sdp->sink_at) {
        in->landed_words++;
        if (sdp->advertised)
            sdp->advertised--;
        else
            sdp->duplicates++;
    }
    chunks_owe(sdp, CHUNK_RD_COMPL);
}

static void close_sink(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    if (sdp->sink == SINK_READ)
        count_fetched(world, side);
    if (sdp->sink == SINK_READ || sdp->is_filled)
        promise_check_word(world, side, leg_consume(world, side));
    sdp->sink = SINK_CLOSED;
    if (sdp->declines)
        transfer_decline(world, side);
    sdp->sink_at = 0;
    sdp->is_filled = sdp->declines = sdp->reads_shelf = false;
}

/* The call returns short, and the program writes the rest again. */
static void close_source(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];
    struct queue *words = &world->leg[side].words;

    for (sdp->kept = sdp->posted; words->length > sdp->kept; world->end[side].written--)
        words->at[--words->length] = 0;
    sdp->source = ADVERT_CLOSED;
}

void transfer_progress(struct world *world, int side)
{
    const struct sdp *sdp = &world->sdp[side];

    if (sdp->sink == SINK_READ || sdp->sink == SINK_REVOKED)
        close_sink(world, side);
    if (sdp->source == ADVERT_REVOKED)
        close_source(world, side);
    chunks_transmit(world, side);
}

static bool complete_read(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    if (world->end[!side].link == LINK_DESTROYED)
        return false;
    if (!sdp->reads_shelf && !world->sdp[!side].offered) {
        expect(leg_is_broken(world), "a Read finds its buffer gone");
        return verdict.fault;
    }
    sdp->sink = SINK_READ;
    return true;
}

bool transfer_complete(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];
    struct leg *out = &world->leg[side];

    if (world->end[side].link != LINK_UP)
        return false;
    if (sdp->sink == SINK_READING && complete_read(world, side))
        return true;
    if (sdp->sink == SINK_SETTLED) {
        sdp->sink = SINK_REVOKED;
    } else if (sdp->source == ADVERT_WRITING && out->landed_words == sdp->posted) {
        out->released = sdp->posted;
        sdp->source = ADVERT_REVOKED;
    } else if (!sdp->offered &&
               (sdp->source == ADVERT_OFFERED || sdp->source == ADVERT_WITHDRAWN)) {
        sdp->source = ADVERT_REVOKED;
    } else {
        return false;
    }
    return true;
}

/* A signal, a time-out or a question about delivery does the same as these timers. */
bool transfer_time_out(struct world *world, int side)
{
    struct sdp *sdp = &world->sdp[side];

    if (world->end[side].link != LINK_UP)
        return false;
    if (sdp->lent)
        transfer_recall(sdp);
    else if (sdp->offered && sdp->source == ADVERT_OFFERED)
        transfer_withdraw(world, side);
    else if (sdp->sink == SINK_OFFERED)
        transfer_cancel_offer(sdp);
    else
        return false;
    chunks_transmit(world, side);
    return true;
}

/* On a process that seems stopped. It is an event, so that progress must not depend on it. */
bool transfer_give_up(struct world *world, int side)
{
    if (world->end[side].link != LINK_UP || !transfer_awaits_answer(&world->sdp[side]))
        return false;
    leg_fail(world, side);
    return true;
}
