#include "socket/shifted/output.h"

#include "socket/core/kernel.h"

bool output_prepare(struct socket *sock)
{
    struct spell *spell = sock->spell;

    if (!spell)
        return false;
    drive_refresh(sock, CHANNEL_OUT);
    if ((spell->sink == SINK_HOLD || spell->sink == SINK_CHANNEL) &&
        !audit_lets_pass(&spell->audit))
        audit_write(sock);
    return spell->sink == SINK_CHANNEL && !spell->channel->advert;
}

size_t output_lend_channel(struct socket *sock, const struct supply *supply)
{
    struct spell *spell = sock->spell;
    const size_t count = spell->channel->ops->lend(spell->channel, supply);

    if (count > 0) {
        *spell->counts[WRITING] += count;
        spell->has_sent = true;
        audit_end_write(spell);
    }
    return count;
}

static ssize_t hold(struct socket *sock, struct cursor *from)
{
    struct spell *spell = sock->spell;
    const size_t room = spell->stream.tx.hold_size - spell_backlog(spell);
    const size_t count = spell_extend_backlog(spell, 0, room) ? min_size(from->left, room) : 0;

    if (count > 0)
        cursor_read(from, spell->backlog.tail, count);
    spell->backlog.tail += count;
    sock->stats.record->sent[PATH_TCP] += count;
    drive_event(sock, EVENT_HELD_UP);
    return count > 0 ? (ssize_t)count : -EAGAIN;
}

ssize_t output_give_elsewhere(struct socket *sock, struct cursor *from, int flags)
{
    const enum sink sink = sock->spell ? sock->spell->sink : SINK_TCP;
    ssize_t count = -EAGAIN;

    if (sock->error || (sink == SINK_SHUT && sock->shut[WRITING])) {
        const int error = drive_take_error(sock);

        return error ? -error : -EPIPE;
    }
    if (from->left == 0 && sink != SINK_TCP)
        return 0;
    if (sink == SINK_HOLD)
        return hold(sock, from);
    if (sink == SINK_TCP)
        count = perform_send(sock, from, flags);
    if (count > 0) {
        sock->stats.record->sent[PATH_TCP] += (uint64_t)count;
        /* This may have been the write that the shift was waiting to see. */
        drive_advance(sock);
    }
    return count;
}

bool output_may_bypass(const struct spell *spell)
{
    const struct tx *tx = &spell->stream.tx;

    return spell->sink == SINK_TCP && (tx->state == TX_BACK || tx->reader == TX_READER_SILENT);
}

bool output_is_in_transit(const struct socket *sock)
{
    const struct spell *spell = sock->spell;

    return spell && spell_is_between_sinks(spell) && spell->stream.tx.flush != FLUSH_BLOCKED &&
           spell->stream.tx.state != TX_DOOMED;
}

/* As with TCP, bytes that wait at the reader count only once they hold the writer up. */
size_t output_unsent_on_channel(const struct socket *sock)
{
    const struct spell *spell = sock->spell;

    if (!spell || spell->stream.tx.state != TX_CHANNEL)
        return 0;

    const struct channel *channel = spell->channel;

    return !channel->delivered || (!channel->writable && !sock->shut[WRITING])
               ? channel->sent - channel->released
               : 0;
}

size_t output_unsent(struct socket *sock)
{
    return kernel_unacknowledged(sock->fd) + spell_backlog(sock->spell) +
           output_unsent_on_channel(sock);
}
