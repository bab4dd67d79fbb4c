#include "socket/life/shift.h"

#include "shm/shm.h"
#include "socket/core/evidence.h"
#include "socket/core/forecast.h"
#include "socket/core/kernel.h"
#include "socket/core/share.h"
#include "socket/life/duty.h"
#include "socket/life/invitation.h"
#include "socket/life/policy.h"

#include <errno.h>

#define CALLS_BEFORE_BLAME 8

/* One that is considered early may not have come to its first wait. Later ones have had some. */
static void blame_hidden_calls(struct socket *sock)
{
    if (sock->backoff.effort / BACKOFF_CALL_EFFORT < CALLS_BEFORE_BLAME ||
        sock->backoff.attempts > 0 || sock->backoff.start == START_EARLY)
        return;
    sock->backoff.effort = 0;
    socket_set_reason(sock, DETAIL_UNSEEN_WAITS);
    if (sock->logged != DETAIL_UNSEEN_WAITS)
        socket_log_reason(sock, "staying on TCP", DETAIL_UNSEEN_WAITS);
}

/* connect() may have had a wildcard, been redirected by a later preload, or not finished. */
static bool confirm_peer(struct socket *sock)
{
    if (!kernel_peer_address(sock->fd, &sock->stats.own.peer))
        return false;
    sock->stats.record->peer = sock->stats.own.peer;
    if (sock->origin == ORIGIN_CONNECTING)
        sock->origin = ORIGIN_CONNECTED;
    return true;
}

/* The safety net has sent it back, and the kernel's count now shows who has read the replay. */
static bool survives_trip(struct socket *sock, uint64_t now)
{
    struct tcp_input input;

    kernel_inspect(sock->fd, sock->evidence[READING].tcp_bytes, sock->evidence[READING].tcp_bytes,
                   false, &input);

    const enum unseen unseen =
        input.read == NOWHERE ? UNSEEN_NONE : evidence_compare(sock, READING, input.read);

    if (unseen == UNSEEN_HIDDEN)
        policy_bar(sock, DETAIL_UNSEEN_READ);
    backoff_judge_trip(&sock->backoff, unseen != UNSEEN_NONE, now);
    return !sock->barred && now >= sock->backoff.not_before;
}

/* What is left to read is the end of a replay. */
static bool peer_has_closed(const struct socket *sock)
{
    return sock->stats.own.reason == REASON_NONE && kernel_input_ended(sock->fd);
}

static bool may_begin(struct socket *sock, uint64_t now)
{
    if (sock->life != LIFE_OPEN || sock->barred || (sock->shut[READING] && sock->shut[WRITING]) ||
        policy_is_held(HOLD_TASKS) || signals_in_handler() || !share_is_ours(sock))
        return false;
    if (peer_has_closed(sock)) {
        sock->backoff.not_before = NEVER;
        return false;
    }
    return confirm_peer(sock) && (!sock->backoff.has_tripped || survives_trip(sock, now));
}

void shift_consider(struct socket *sock)
{
    const uint64_t now = clock_now();

    if (sock->phase != PHASE_TCP || now < sock->backoff.not_before ||
        !backoff_is_brisk(&sock->backoff, now))
        return;

    const bool is_patient = forecast_advises_patience(sock);

    if (sock->stats.own.reason == REASON_SHORT)
        socket_set_reason(sock, is_patient ? DETAIL_PORT_HISTORY : DETAIL_HANDSHAKE_DUE);
    if (is_patient)
        return;
    if (!evidence_allows_handshake(sock)) {
        blame_hidden_calls(sock);
        return;
    }
    if (!may_begin(sock, now))
        return;
    socket_locate(sock);
    sock->backoff.attempts++;
    sock->backoff.effort = 0;
    if (self_is_borrowed()) {
        policy_bar(sock, DETAIL_BORROWED);
    } else if (!duty_enrol(sock)) {
        policy_note_failure(sock, detail_of_error(errno, DETAIL_NO_THREAD));
    } else {
        sock->phase = PHASE_HANDSHAKE;
        sock->attempt.until = now + config_meet_timeout();
        service_wake(&sock->task);
    }
}

/* A server that hurried by itself would call in vain for each client that has no history. */
void shift_consider_early(struct socket *sock)
{
    struct backoff *backoff = &sock->backoff;
    const bool is_server = sock->stats.own.accepted;
    const enum detail detail = sock->stats.own.detail;

    if (is_server && !invitation_take_early(sock))
        return;
    backoff->start = START_USUAL;
    if (backoff->attempts > 0 || socket_is_eager(sock) || config_is_chosen(SETTING_SHIFT_AFTER) ||
        !(is_server || forecast_advises_haste(sock)))
        return;
    backoff->start = START_EARLY;
    shift_consider(sock);
    if (backoff->attempts == 0) {
        backoff->start = START_USUAL;
        socket_set_reason(sock, detail);
    }
}

void shift_note_first_byte(struct socket *sock)
{
    sock->first_byte_at = clock_now();
    sock->backoff.not_before = 0;
    shift_consider(sock);
}

static void take_invitation(uint16_t port, bool is_early)
{
    struct socket *sock = invitation_deliver(port, is_early);

    if (!sock)
        return;
    socket_lock(sock);
    if (sock->phase == PHASE_HANDSHAKE) {
        service_wake(&sock->task);
    } else if (sock->phase == PHASE_TCP && sock->stats.own.accepted && sock->backoff.attempts > 0 &&
               endpoint_port(&sock->stats.own.peer) == port) {
        sock->backoff.not_before = 0;
        shift_consider(sock);
    }
    socket_unlock(sock);
}

void shift_start(void)
{
    shm_on_missed_door(take_invitation);
}
