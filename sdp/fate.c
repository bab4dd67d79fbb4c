#include "sdp/fate.h"

#include "sdp/ears.h"
#include "sdp/growth.h"
#include "sdp/lend.h"

/* A Send can overtake a Read, and the writer closes its shelf on hearing this one. */
void fate_owe_abort(struct sdp_channel *channel)
{
    if (channel->fate && channel->is_joined && !channel->is_aborted && !channel->peer->failure &&
        channel->sink.reads == 0)
        sdp_owe(channel, OWE_ABORT);
}

void fate_end(struct sdp_channel *channel, enum reason reason)
{
    if (channel->fate)
        return;
    channel->was_delivered = sdp_is_delivered(channel);
    channel->is_stranded |= sdp_unsent(channel) > 0;
    /* They would speak of bytes that have not gone. */
    if (channel->is_stranded)
        channel->controls_out.first = channel->controls_out.end;
    channel->fate = reason;
    channel->fetched = channel->owed = 0;
    adverts_clear(&channel->adverts);
    lend_recall(channel, false);
    sdp_admit_input(channel);
    sdp_admit_output(channel);
    fate_owe_abort(channel);
    if (sdp_source_is_in_use(channel))
        sdp_chase(channel);
    ears_wake_all(channel);
}

void fate_take_abort(struct sdp_channel *channel)
{
    channel->hung_up = !channel->fate;
    channel->is_forsaken = true;
    fate_end(channel, REASON_LINK_FAILED);
    if (channel->is_destroyed && channel->is_aborted)
        sdp_add_chore(channel->peer);
}

void fate_take_join(struct sdp_channel *channel, const struct join *join)
{
    channel->is_joined = true;
    if (join->refusal) {
        const bool is_shortage =
            join->refusal == REASON_MEMLOCK || join->refusal == REASON_RESOURCES;

        channel->is_aborted = channel->is_forsaken = true;
        fate_end(channel, is_shortage ? join->refusal : REASON_NO_PEER);
        sdp_add_chore(channel->peer);
        return;
    }
    channel->far_number = join->channel;
    channel->far_mailbox.address = be64toh(join->mailbox_address);
    channel->far_mailbox.key = be32toh(join->mailbox_key);
    channel->first_window = min_size(channel->first_window, be32toh(join->window));
    growth_set_window(channel, channel->first_window);
    growth_set_receive_window(channel, channel->first_window);
    sdp_admit_output(channel);
    fate_owe_abort(channel);
    ears_wake_all(channel);
}
