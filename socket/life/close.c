#include "socket/life/close.h"

#include "base/os/own_fd.h"
#include "base/sys.h"
#include "socket/core/forecast.h"
#include "socket/core/kernel.h"
#include "socket/core/share.h"
#include "socket/life/attach.h"
#include "socket/shifted/input.h"
#include "stats/report.h"

#define LINGER_POLL MILLISECOND

static bool was_connected(const struct socket *sock)
{
    union endpoint peer;

    return sock->origin == ORIGIN_CONNECTED ||
           (sock->origin == ORIGIN_CONNECTING && kernel_peer_address(sock->fd, &peer));
}

void close_report(struct socket *sock)
{
    if (!close_report_is_wanted() || sock->phase == PHASE_UNCONNECTED)
        return;

    struct record record = socket_snapshot(sock);
    const bool has_bytes = report_has_bytes(&record);

    if (!has_bytes && sock->share && sock->share->detail)
        records_explain(&record, sock->share->detail);
    if (sock->share ? share_takes_report(sock, has_bytes) : has_bytes || was_connected(sock)) {
        if (settings.report || settings.summary)
            report_write(&record);
        if (record.detail && record.detail != sock->logged)
            socket_log_reason(sock, "ended on TCP", record.detail);
    }
    /* After an exec that failed, the connection goes on and is reported again. */
    sock->origin = ORIGIN_INHERITED;
    sock->stats.record->shifts = 0;
    memset(sock->stats.record->sent, 0, sizeof record.sent);
    memset(sock->stats.record->received, 0, sizeof record.received);
}

void close_free_if_done(struct socket *sock)
{
    if (sock->life == LIFE_OPEN || sock->descriptors > 0 || sock->calls > 0 || sock->spell ||
        sock->task.enrolled)
        return;
    share_forget(sock);
    socket_free(sock);
}

/* A relative must find the share settled. */
static bool needs_socket(const struct socket *sock)
{
    const struct spell *spell = sock->spell;

    return spell && sock->fd >= 0 && spell->haste != HASTE_NOW &&
           (!stream_may_part(&spell->stream) || (sock->life == LIFE_LEFT && sock->share));
}

/* Unread bytes have come after the program's close, or it had shut down before it aborted. */
static bool fin_precedes_reset(const struct socket *sock)
{
    const struct stream *stream = &sock->spell->stream;

    if (sock->life == LIFE_CLOSED)
        return kernel_unread(sock->fd) > 0;
    return sock->spell->had_announced_fin && !stream->reason && !stream->tx.reader_is_exposed;
}

static void end_spell(struct socket *sock)
{
    spell_set_guard(sock, false);
    if (fin_precedes_reset(sock))
        sys_shutdown(sock->fd, SHUT_WR);
    sock->spell->haste = HASTE_NOW;
    service_wake(&sock->task);
}

static void let_go(struct socket *sock)
{
    const int fd = sock->fd;

    close_report(sock);
    if (fd < 0)
        return;
    if (sock->spell)
        end_spell(sock);
    if (sock->life == LIFE_ABORTED)
        kernel_set_linger(fd, (struct linger){.l_onoff = 1});
    /* At exit the descriptor stays open, and stdio or another thread may still use it. */
    if (sock->descriptors > 0) {
        socket_wake(sock);
        return;
    }
    attach_move(sock, -1);
    if (!sock->fd_is_own)
        return;
    /* The program has done its lingering, and the service thread must not. */
    if (kernel_get_linger(fd).l_linger > 0)
        kernel_set_linger(fd, (struct linger){0});
    own_fd_close(fd);
    sock->fd_is_own = false;
}

static struct linger linger_of(const struct socket *sock)
{
    const struct guard *guard = &sock->spell->guard;

    return guard->is_on ? guard->linger : kernel_get_linger(sock->fd);
}

static void close_stream(struct socket *sock)
{
    const struct linger linger = linger_of(sock);

    drive_look(sock, ASK_INPUT, 0);

    const bool has_unread = input_available(sock) > 0 || spell_unread(sock->spell) > 0;
    const bool aborts = has_unread || (linger.l_onoff && linger.l_linger == 0);

    /* With both FINs exchanged the kernel would have nothing left to reset. */
    if (aborts && spell_has_both_ends(sock)) {
        spell_set_guard(sock, false);
        kernel_set_linger(sock->fd, (struct linger){0});
        drive_event(sock, EVENT_SHUT_BOTH);
    } else if (aborts) {
        sock->life = LIFE_ABORTED;
        sock->spell->had_announced_fin =
            sock->shut[WRITING] && sock->spell->stream.tx.state == TX_CHANNEL;
        drive_event(sock, EVENT_ABORT);
        return;
    }
    sock->life = LIFE_CLOSED;
    drive_event(sock, sock->descriptors > 0 ? EVENT_EXIT : EVENT_CLOSE);
    /* Such a close waits for the peer's kernel, which knows nothing of the channel's bytes. */
    if (linger.l_onoff)
        drive_go_back(sock, DETAIL_NONE);
}

void close_begin(struct socket *sock)
{
    if (sock->life != LIFE_OPEN)
        return;

    const bool relatives_may_hold = share_leave(sock);

    if (sock->spell && sock->spell->channel)
        forecast_note_channel(sock, sock->spell->channel);
    if (!relatives_may_hold)
        forecast_learn(sock);
    if (!sock->spell || sock->fd < 0) {
        sock->life = LIFE_CLOSED;
    } else if (relatives_may_hold || share_is_exposed(sock)) {
        sock->life = LIFE_LEFT;
        sock->spell->close_by = socket_deadline();
        drive_part(sock, relatives_may_hold ? DETAIL_RELATIVE_HOLDS : DETAIL_NONE, HASTE_ALL);
    } else {
        close_stream(sock);
    }
    if (!needs_socket(sock))
        let_go(sock);
    /* service_wake() asks that too, but under a lock that a short connection need not take. */
    if (sock->task.enrolled)
        service_wake(&sock->task);
}

/* A record or a repeat that reaches a closed socket resets it, and destroys what is unsent. */
static bool has_lingered(struct socket *sock)
{
    /* Only the acknowledgement of a FIN makes an event, and an exit must leave room for writes. */
    if (sock->spell->stream.tx.is_exiting)
        service_wake_at(&sock->task, clock_now() + LINGER_POLL);
    else
        sys_shutdown(sock->fd, SHUT_WR);
    return kernel_unacknowledged(sock->fd) == 0 || kernel_is_dead(sock->fd);
}

/* Another holder, if there is one, must not find a stream with a hole. */
static bool gives_up_input(struct socket *sock)
{
    const struct spell *spell = sock->spell;

    if (share_has_other_holders(sock))
        return false;
    if (!source_needs_spare(&spell->stream.rx) && clock_now() < spell->close_by) {
        service_wake_at(&sock->task, spell->close_by);
        return false;
    }
    if (!spell_is_forsaken(spell))
        drive_reset(sock, DETAIL_LEFT_UNREAD);
    return true;
}

static bool is_over(struct socket *sock)
{
    const struct stream *stream = &sock->spell->stream;

    /* Bytes for a closed socket draw a reset, which must not wait for the reader. */
    if (stream->tx.state == TX_CHANNEL && stream->rx.tcp_vetted > stream->rx.tcp_read)
        drive_go_back(sock, DETAIL_NONE);
    if (!needs_socket(sock))
        return true;
    if (!stream_has_sent_all(stream) || stream_may_part(stream))
        return false;
    if (sock->life == LIFE_LEFT)
        return gives_up_input(sock);
    return sock->life == LIFE_ABORTED || has_lingered(sock);
}

void close_tend(struct socket *sock)
{
    if (sock->life != LIFE_OPEN && sock->fd >= 0 && (!needs_socket(sock) || is_over(sock)))
        let_go(sock);
}

static bool is_finished(const struct socket *sock)
{
    return !needs_socket(sock);
}

void close_hurry(struct socket *sock, uint64_t began)
{
    if (needs_socket(sock) &&
        socket_await(sock, is_finished, began + spell_answer_time(sock->spell)) &&
        needs_socket(sock))
        drive_part(sock, DETAIL_NONE, HASTE_NONE);
}

void close_finish(struct socket *sock, uint64_t deadline)
{
    if (!drive_await(sock, is_finished, deadline))
        return;
    if (needs_socket(sock) && !stream_has_sent_all(&sock->spell->stream))
        drive_reset(sock, DETAIL_CLOSE_TIMEOUT);
    /* A share that is left unsettled tells a relative what it needs to know. */
    if (needs_socket(sock) && sock->share && sock->descriptors > 0)
        close_report(sock);
    else
        let_go(sock);
}

static bool keep_socket(struct socket *sock)
{
    if (sock->fd_is_own)
        return true;

    const int copy = own_fd_copy(sock->fd);

    if (copy < 0)
        return false;
    attach_move(sock, copy);
    sock->fd_is_own = true;
    return true;
}

static bool has_let_go(const struct socket *sock)
{
    return sock->fd < 0;
}

/* The service thread finishes the close, so that the program need not wait for the peer. */
static void close_in_background(struct socket *sock)
{
    const struct linger linger = linger_of(sock);

    if (!keep_socket(sock)) {
        drive_part(sock, DETAIL_NONE, HASTE_NONE);
        close_finish(sock, socket_deadline());
    } else if (linger.l_onoff && linger.l_linger > 0 && sock->life == LIFE_CLOSED) {
        socket_await(sock, has_let_go, clock_now() + (uint64_t)linger.l_linger * SECOND);
    }
}

bool close_ahead(struct socket *sock)
{
    if (!sock->spell || sock->descriptors > 1 || !keep_socket(sock))
        return false;
    socket_tell(sock, CHANGE_CLOSED, -1);
    return true;
}

void close_last_descriptor(struct socket *sock)
{
    const uint64_t generation = sock->generation;

    socket_tell(sock, CHANGE_CLOSED, -1);
    /* As in the kernel, a call in progress keeps the socket open. */
    if (sock->calls > 0 && sock->life == LIFE_OPEN && keep_socket(sock))
        return;
    close_begin(sock);
    if (needs_socket(sock))
        close_in_background(sock);
    else if (sock->fd >= 0)
        let_go(sock);
    if (sock->generation == generation)
        close_free_if_done(sock);
}

void close_after_calls(struct socket *sock)
{
    close_begin(sock);
    close_free_if_done(sock);
}
