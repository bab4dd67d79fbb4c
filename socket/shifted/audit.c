#include "socket/shifted/audit.h"

#include "socket/core/kernel.h"
#include "socket/core/share.h"
#include "socket/shifted/activity.h"
#include "socket/shifted/drive.h"
#include "socket/shifted/settle.h"

/* In ticks. */
#define PAUSE 100000

/*
 * In a loop that serves many connections each write follows a pause on its own socket, and checking
 * them all would halve its speed. So a thread has a ration, which a long pause does not count
 * against.
 */
#define TICKS_PER_CHECK 50000
#define RATION 32
#define LONG_PAUSE 30000000

static __thread uint64_t ration_full_at;

/* A reply is often written in parts, and a hidden one may be among them. */
#define CHECKS_AFTER_A_PAUSE 8

/* Setting the guard at every write would double a sparse one's system calls. */
#define GUARD_TIME (100 * MILLISECOND)

static void check(struct socket *sock)
{
    struct audit *audit = &sock->spell->audit;
    const uint64_t signature = kernel_output_signature(sock->fd);

    if (signature != audit->signature)
        drive_look(sock, ASK_OUTPUT, 0);
    audit->signature = signature;
    audit->gaps = 0;
}

static void guard_burst(struct socket *sock)
{
    struct spell *spell = sock->spell;

    spell->guard.covers_burst = true;
    spell->guard.review_at = clock_now() + GUARD_TIME;
    service_wake_at(&sock->task, spell->guard.review_at);
    settle_guard(sock);
}

static bool take_from_ration(uint64_t now)
{
    if (ration_full_at > now + (uint64_t)RATION * TICKS_PER_CHECK)
        return false;
    ration_full_at = clock_later(ration_full_at, now) + TICKS_PER_CHECK;
    return true;
}

OUT_OF_LINE void audit_write(struct socket *sock)
{
    struct spell *spell = sock->spell;
    struct audit *audit = &spell->audit;
    const uint64_t now = clock_ticks();
    const uint64_t gap = now - audit->last_write;

    if (gap < LONG_PAUSE && !share_is_exposed(sock) && !take_from_ration(now)) {
        *audit = (struct audit){now, PAUSE, audit->gaps | gap, audit->signature, 0};
        return;
    }
    if (gap >= PAUSE) {
        audit->checks_left = CHECKS_AFTER_A_PAUSE;
        activity_resume(sock);
        if (!spell->stream.terms.lossless && !spell->guard.covers_burst)
            guard_burst(sock);
    }
    audit->checks_left -= audit->checks_left > 0;
    audit->least_gap = share_is_exposed(sock) ? 0 : audit->checks_left ? AUDIT_TOO_BRIEF : PAUSE;
    check(sock);
    /* The first write after READY must still set the guard. */
    audit->last_write = spell->sink == SINK_CHANNEL ? clock_ticks() : 0;
}

void audit_catch_up(struct socket *sock)
{
    if (audit_is_unsure(&sock->spell->audit))
        check(sock);
}

void audit_review_guard(struct socket *sock, uint64_t now)
{
    struct spell *spell = sock->spell;
    struct guard *guard = &spell->guard;

    if (guard->covers_burst && now >= guard->review_at) {
        const bool is_quiet = guard->sent == spell->channel->sent && !spell->channel->advert;

        if (is_quiet)
            drive_refresh(sock, CHANNEL_DELIVERY);
        if (is_quiet && spell->channel->delivered) {
            guard->covers_burst = false;
            spell->audit.last_write = 0;
            drive_advance(sock);
        } else if (!is_quiet || spell->channel->is_travelling) {
            guard->sent_at = now;
        } else if (now - guard->sent_at >= spell_patience(spell)) {
            drive_go_back(sock, detail_far(DETAIL_NO_CREDITS));
        }
        guard->sent = spell->channel->sent;
        guard->review_at = now + GUARD_TIME;
    }
    if (guard->covers_burst)
        service_wake_at(&sock->task, guard->review_at);
}
