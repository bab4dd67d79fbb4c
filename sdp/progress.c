#include "sdp/progress.h"

#include "base/os/log.h"
#include "sdp/ears.h"
#include "sdp/fate.h"
#include "sdp/intake.h"
#include "sdp/transmit.h"

static void take_last(struct sdp_peer *peer)
{
    if (!peer->malformed)
        intake_poll(peer);
    if (!peer->malformed)
        intake_all_mail(peer);
}

static void fail(struct sdp_peer *peer, enum reason reason, bool hung_up)
{
    bool is_news = false;

    pair_break(&peer->pair);
    take_last(peer);
    peer->pair.faulty = true;
    peer->failure = peer->malformed ? REASON_PROTOCOL : reason;
    peer->draft = (struct draft){0};
    peer->owed = 0;
    for (size_t i = 1; i < peer->numbers; i++) {
        struct sdp_channel *const channel = peer->channels[i];

        if (channel && !channel->fate) {
            is_news |= !channel->peer_done || peer->malformed;
            channel->hung_up = hung_up && !peer->malformed;
            fate_end(channel, peer->failure);
        } else if (channel) {
            ears_wake_all(channel);
        }
    }
    if (is_news)
        log_line("the RDMA link on %s has ended: %s", peer->base.device,
                 reason_text(peer->failure));
    sdp_add_chore(peer);
}

void progress_fail(struct sdp_peer *peer, enum reason reason)
{
    if (!peer->failure)
        fail(peer, reason, false);
}

/* Once this end has broken the pair too, its completions no longer say who was first. */
static void take_break(struct sdp_peer *peer)
{
    take_last(peer);
    fail(peer, REASON_LINK_FAILED, peer->disconnected || peer->pair.closed);
}

void progress_answer(struct sdp_peer *peer)
{
    if (!peer->spills.is_expected)
        peer->owed &= ~(unsigned)OWE_LOOK;
    if (!pair_is_faulty(&peer->pair))
        transmit_owed(peer);
    if (pair_is_faulty(&peer->pair) && !peer->failure)
        take_break(peer);
}

void progress_poll(struct sdp_peer *peer)
{
    if (pair_is_faulty(&peer->pair) || intake_poll(peer))
        progress_answer(peer);
}

void progress_arm(struct sdp_peer *peer, enum arming arming)
{
    if (peer->attendance.has_rung)
        pair_drain(&peer->pair);
    peer->attendance.has_rung = false;
    if (!peer->failure)
        pair_arm(&peer->pair, arming);
    progress_poll(peer);
}
