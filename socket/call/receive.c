#include "socket/call/receive.h"

#include "socket/call/blocking.h"
#include "socket/call/call.h"
#include "socket/call/transfer.h"
#include "socket/core/evidence.h"
#include "socket/core/kernel.h"
#include "socket/core/mode.h"
#include "socket/life/close.h"
#include "socket/life/lookup.h"
#include "socket/shifted/input.h"
#include "socket/shifted/readiness.h"

#include <limits.h>

/* The kernel has these, if anyone does: a writer goes back before it sends urgent data. */
#define KERNEL_ONLY_FLAGS (MSG_OOB | MSG_ERRQUEUE)

static enum channel_take take_of(int flags)
{
    return flags & MSG_PEEK ? CHANNEL_PEEK : flags & MSG_TRUNC ? CHANNEL_DISCARD : CHANNEL_CONSUME;
}

/* A fetch comes to nothing if its advert has just been recalled, and the bytes may then be here. */
static ssize_t take_some(struct socket *sock, struct cursor *to, int flags)
{
    const enum channel_take take = take_of(flags);
    size_t total = 0;

    for (bool has_failed = false;;) {
        const ssize_t count = input_take(sock, to, take);

        total += count > 0 ? (size_t)count : 0;
        if (to->left == 0 || !input_advert_is_next(sock))
            return call_result(sock, total, count);
        if (take != CHANNEL_CONSUME) {
            sock->spell->channel->ops->decline(sock->spell->channel);
            return call_result(sock, total, count);
        }

        const size_t fetched = transfer_fetch(sock, to, flags);

        total += fetched;
        if (to->left == 0 || (fetched == 0 && has_failed && input_advert_is_next(sock)))
            return call_result(sock, total, -EAGAIN);
        has_failed = fetched == 0;
    }
}

/* These calls take nothing, so each try starts afresh. */
static ssize_t try_peek(struct socket *sock, const struct io *io)
{
    struct cursor to = io->bytes;

    if (!sock->spell)
        return -ERESTART;
    if (to.left == 0)
        return readiness_events(sock, POLLIN) ? 0 : -EAGAIN;

    const bool has_ended = readiness_events(sock, POLLIN | POLLRDHUP) & POLLRDHUP;
    const ssize_t count = io->flags & MSG_TRUNC ? (ssize_t)min_size(input_available(sock), to.left)
                                                : take_some(sock, &to, MSG_PEEK);

    if (count == 0 && !has_ended)
        return -EAGAIN;
    if (count > 0 && (size_t)count < io->bytes.left && (io->flags & MSG_WAITALL) && !has_ended &&
        blocking_is_allowed(sock, io->flags))
        return -EAGAIN;
    return count;
}

static ssize_t peek(struct wait *wait, const struct io *io)
{
    ssize_t count;

    while ((count = try_peek(wait->sock, io)) == -EAGAIN) {
        const int verdict = blocking_step(wait);

        if (verdict != 0) {
            struct cursor to = io->bytes;

            count = to.left > 0 && wait->sock->spell && !(io->flags & MSG_TRUNC)
                        ? take_some(wait->sock, &to, MSG_PEEK)
                        : 0;
            /* Whatever wakes an empty read ends it well. */
            return count > 0 || (io->bytes.left == 0 && !io->faults && wait->deadline) ? count
                                                                                       : verdict;
        }
    }
    return count;
}

static ssize_t read_elsewhere(struct socket *sock, struct io *io)
{
    claim_again(sock);
    raw_call_write_off(sock, READING);

    const uint64_t tcp_bytes = sock->evidence[READING].tcp_bytes;
    const ssize_t count = take_some(sock, &io->bytes, io->flags);

    evidence_note_try(sock, count == -EAGAIN, READING);
    if (count > 0 && sock->evidence[READING].tcp_bytes != tcp_bytes)
        shift_count(sock, (size_t)count, READING);
    /* This may have been the evidence that the offer was waiting for. */
    if (sock->spell && sock->spell->stream.rx.state == RX_TCP)
        drive_advance(sock);
    return count;
}

static ssize_t try_read(struct socket *sock, struct io *io)
{
    if (!sock->spell || !input_is_prepared(sock->spell))
        return read_elsewhere(sock, io);

    const size_t count = input_take_channel(sock, &io->bytes, take_of(io->flags));

    return count > 0 ? (ssize_t)count : -EAGAIN;
}

static ssize_t try_read_or_invite(struct wait *wait, struct io *io)
{
    const ssize_t count = try_read(wait->sock, io);

    if (LIKELY(count != -EAGAIN || !spell_has_channel(wait->sock->spell) ||
               !wait->sock->spell->channel->invites))
        return count;

    const size_t written = transfer_invite(wait, &io->bytes);

    return written > 0 ? (ssize_t)written : try_read(wait->sock, io);
}

static void let_writes_gather(struct socket *sock, const struct io *io)
{
    const struct spell *spell = sock->spell;

    if (!spell || !receive_keeps_up(spell) || sock->mode.blocking != BLOCKING_YES || io->flags != 0)
        return;
    socket_unlock(sock);
    spin_let_writes_gather();
    socket_lock(sock);
}

static ssize_t read_and_wait(struct wait *wait, struct io *io)
{
    const bool was_shifted = wait->sock->spell;

    let_writes_gather(wait->sock, io);
    for (size_t total = 0;;) {
        const ssize_t count =
            wait->stage == WAIT_FRESH ? try_read_or_invite(wait, io) : try_read(wait->sock, io);

        if (count > 0) {
            total += (size_t)count;
            blocking_succeeded(wait);
            if (io->bytes.left == 0 || !(io->flags & MSG_WAITALL))
                return (ssize_t)total;
            continue;
        }

        /* The stream has gone while it slept, and the kernel's own sleep needs no descriptor. */
        if (count == -EAGAIN && total == 0 && was_shifted && !wait->sock->spell &&
            wait->deadline == NEVER && !signals_caught())
            return -ERESTART;

        const ssize_t verdict = count == -EAGAIN ? blocking_step(wait) : count;

        if (count != -EAGAIN || verdict != 0)
            return call_result(wait->sock, total, verdict);
    }
}

/* As in the kernel, the bad buffer matters only once there is a byte for it. */
static ssize_t read_up_to_fault(struct wait *wait, struct io *io)
{
    struct socket *sock = wait->sock;
    const ssize_t verdict = peek(wait, &(struct io){.flags = io->flags, .faults = true});

    if (verdict < 0)
        return verdict;
    if (input_available(sock) > io->bytes.left)
        return -EFAULT;
    if (io->bytes.left == 0)
        return -drive_take_error(sock);
    return take_some(sock, &io->bytes, io->flags);
}

/* TCP_INQ counts a FIN as a byte, so that a reader goes on until it has seen the end. */
static int queue_of(struct socket *sock)
{
    if (!sock->spell)
        return (int)kernel_unread(sock->fd) + kernel_input_ended(sock->fd);

    const bool has_ended =
        !sock->shut[READING] && (readiness_events(sock, POLLIN | POLLRDHUP) & POLLRDHUP);

    return (int)min_size(input_available(sock) + has_ended, INT_MAX);
}

static ssize_t serve(struct socket *sock, struct io *io)
{
    struct wait wait = {.sock = sock, .interest = POLLIN, .flags = io->flags};

    sock->calls++;

    const bool takes_nothing = (io->flags & MSG_PEEK) || io->bytes.left == 0;
    const ssize_t result = io->faults      ? read_up_to_fault(&wait, io)
                           : takes_nothing ? peek(&wait, io)
                                           : read_and_wait(&wait, io);

    if (UNLIKELY(io->wants_queue) && result >= 0)
        io->queue = mode_reports_queue(sock) ? queue_of(sock) : -1;
    close_end_call(sock);
    return result;
}

static bool is_served(struct socket *sock, const struct io *io)
{
    if (UNLIKELY(io->flags & KERNEL_ONLY_FLAGS))
        return false;
    evidence_note_flags(sock, io->flags, READING);
    if (LIKELY(sock->spell))
        return true;
    return (sock->error ||
            call_is_served_early(sock, io->flags & MSG_WAITALL ? io->bytes.left : 0)) &&
           !io->faults && !(io->flags & MSG_PEEK) && io->bytes.left > 0;
}

bool io_receive_rest(struct entry entry, struct io *io)
{
    for (;; entry = entry_begin(entry.fd, NULL)) {
        struct socket *sock = entry_claim(&entry);
        const bool served = sock && is_served(sock, io);
        const ssize_t result = served ? serve(sock, io) : 0;

        if (!served)
            call_leave_to_kernel(io->flags & KERNEL_ONLY_FLAGS ? NULL : sock, io, READING);
        entry_end(entry);
        if (result != -ERESTART)
            return served && call_return(io, result);
    }
}

ssize_t io_received(struct io *io, ssize_t result)
{
    return call_end_in_kernel(io, result, READING);
}
