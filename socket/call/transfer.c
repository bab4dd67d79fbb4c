#include "socket/call/transfer.h"

#include "socket/shifted/audit.h"
#include "socket/shifted/drive.h"

static void cancel(const struct wait *wait)
{
    struct channel *channel = wait->sock->spell->channel;

    if (wait->interest == POLLOUT)
        channel->ops->withdraw(channel);
    else
        channel->ops->decline(channel);
}

/* One that waits for the peer's program is cancelled by a signal or a timeout. */
static void await(struct wait *wait, const struct transfer *transfer, bool may_cancel)
{
    const unsigned wants = wait->interest == POLLOUT ? CHANNEL_OUT : CHANNEL_IN;

    blocking_succeeded(wait);
    for (drive_refresh(wait->sock, wants); transfer->open; drive_refresh(wait->sock, wants)) {
        if (may_cancel && blocking_verdict(wait) != 0) {
            cancel(wait);
            may_cancel = false;
        } else {
            blocking_step_firmly(wait, may_cancel);
        }
    }
    blocking_succeeded(wait);
}

static size_t conclude(struct socket *sock, struct cursor *bytes, size_t done)
{
    cursor_skip(bytes, done);
    if (done > 0)
        sock->stats.record->carrier = CARRIER_RDMA;
    drive_advance(sock);
    socket_wake(sock);
    return done;
}

size_t transfer_send(struct wait *wait, struct cursor *from, bool may_wait)
{
    struct socket *sock = wait->sock;
    struct channel *channel = sock->spell->channel;
    struct advert advert = {
        .transfer = {.base = from->at, .length = from->piece, .may_wait = may_wait}};

    if (!channel->ops->advertise(channel, &advert.transfer))
        return 0;
    sock->spell->has_sent = true;
    sock->spell->copy_limit = 0;
    sock->spell->advert = &advert;
    await(wait, &advert.transfer, may_wait);
    if (sock->spell && sock->spell->advert == &advert)
        sock->spell->advert = NULL;
    if (!advert.is_counted)
        sock->stats.record->sent[PATH_ZCOPY] += advert.transfer.done;
    conclude(sock, from, advert.transfer.done);
    /* A replay may have taken on more than the kernel holds, for which TCP's write would wait. */
    while (may_wait && advert.is_counted && sock->spell && spell_backlog(sock->spell) > 0 &&
           blocking_verdict(wait) == 0)
        blocking_step_firmly(wait, true);
    if (sock->spell)
        audit_end_write(sock->spell);
    return advert.transfer.done;
}

static size_t receive(struct wait *wait, struct cursor *to, bool may_wait, bool may_cancel)
{
    struct socket *sock = wait->sock;
    struct channel *channel = sock->spell->channel;
    struct transfer transfer = {.base = to->at, .length = to->piece, .may_wait = may_wait};

    if (!channel->ops->fetch(channel, &transfer))
        return 0;
    sock->spell->fetch = &transfer;
    await(wait, &transfer, may_cancel);
    if (sock->spell && sock->spell->fetch == &transfer)
        sock->spell->fetch = NULL;
    sock->stats.record->received[PATH_ZCOPY] += transfer.done;
    return conclude(sock, to, transfer.done);
}

size_t transfer_fetch(struct socket *sock, struct cursor *to, int flags)
{
    struct wait wait = {.sock = sock, .interest = POLLIN};

    return receive(&wait, to, blocking_is_allowed(sock, flags), false);
}

size_t transfer_invite(struct wait *wait, struct cursor *to)
{
    const bool may = wait->sock->spell->reads_channel && !(wait->flags & MSG_TRUNC) &&
                     blocking_is_allowed(wait->sock, wait->flags) && blocking_verdict(wait) == 0;

    return may ? receive(wait, to, true, true) : 0;
}
