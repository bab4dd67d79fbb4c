#include "socket/life/escape.h"

#include "base/sys.h"
#include "socket/core/kernel.h"
#include "socket/life/attach.h"
#include "socket/life/close.h"
#include "socket/life/lookup.h"
#include "socket/life/policy.h"
#include "socket/life/stand_in.h"
#include "socket/shifted/input.h"

static bool has_made_haste(const struct socket *sock)
{
    return !sock->spell || sock->spell->haste < HASTE_ALL;
}

/* Whether there are unread bytes that TCP will never bring. */
static bool has_leftover(const struct spell *spell)
{
    const struct rx *rx = &spell->stream.rx;

    return source_needs_spare(rx) || (rx->state == RX_CHANNEL && rx->position < rx->stop_at);
}

static bool needs_stand_in(const struct spell *spell)
{
    return has_leftover(spell) && stream_has_sent_all(&spell->stream);
}

/* After a stream that has gone, there may be a new one, which knows that it is exposed. */
static bool has_nothing_to_wait_for(const struct socket *sock)
{
    const struct spell *spell = sock->spell;

    return !spell || spell->haste == HASTE_NOW || spell->stream.tx.course != COURSE_PART ||
           spell_may_part(spell) || needs_stand_in(spell);
}

static void clear_residue(struct socket *sock)
{
    struct spell *spell = sock->spell;

    if (!needs_stand_in(spell) && !spell_is_forsaken(spell))
        drive_reset(sock, DETAIL_ESCAPE_TIMEOUT);
    if (has_leftover(spell) && !stand_in_install(sock))
        drive_reset(sock, DETAIL_LEFT_UNREAD);
    if (sock->spell)
        sock->spell->haste = HASTE_NOW;
    service_wake(&sock->task);
}

static void part(struct socket *sock)
{
    if (!stream_may_part(&sock->spell->stream))
        clear_residue(sock);
    else if (sock->error || sock->shut[READING])
        drive_part(sock, DETAIL_NONE, HASTE_ALL);
    else
        drive_event(sock, EVENT_PARTED);
}

bool escape_finish(struct socket *sock, uint64_t deadline)
{
    const uint64_t generation = sock->generation;

    if (!drive_await(sock, has_nothing_to_wait_for, deadline))
        return false;
    if (!sock->spell || sock->spell->stream.tx.course != COURSE_PART)
        return true;
    sock->calls++;
    if (sock->spell->haste != HASTE_NOW)
        part(sock);
    if (sock->spell)
        attach_end_if_due(sock);
    socket_await(sock, has_made_haste, clock_now() + SPELL_VERDICT_TIME);
    close_end_call(sock);
    return sock->generation == generation;
}

bool escape_socket(struct socket *sock, enum detail detail)
{
    policy_bar(sock, detail);
    if (!sock->spell)
        return true;
    drive_part(sock, detail, HASTE_ALL);
    return escape_finish(sock, socket_deadline());
}

static bool needs_escape(int fd)
{
    const struct socket *sock = fd_map_get(&table, fd);

    if (!sock || (sock->phase == PHASE_KERNEL_ONLY && !sock->stands_in))
        return false;
    if (!self_is_borrowed())
        return true;
    borrower_pass_on(fd);
    return false;
}

void escape_for_good(int fd, enum detail detail)
{
    if (!needs_escape(fd))
        return;

    const int saved_errno = socket_enter();
    struct socket *sock = lookup_use(fd, detail);

    if (sock) {
        escape_socket(sock, detail);
        socket_unlock(sock);
    }
    socket_leave(saved_errno);
}

/* This process may make no more calls, and a channel would bring bytes that nobody reads. */
static void call_handshake_off(struct socket *sock, enum detail detail)
{
    if (sock->phase != PHASE_HANDSHAKE || socket_is_eager(sock))
        return;
    sock->phase = PHASE_TCP;
    socket_set_reason(sock, detail);
    service_wake(&sock->task);
}

static void begin_exposure(int fd, enum detail detail)
{
    struct socket *sock = lookup_use(fd, detail);

    if (sock) {
        share_expose(sock);
        call_handshake_off(sock, detail);
        drive_part(sock, detail, HASTE_NONE);
        socket_unlock(sock);
    }
}

static void finish_exposure(int fd, uint64_t deadline)
{
    struct socket *sock = lookup_find(fd);

    if (sock) {
        escape_finish(sock, deadline);
        socket_unlock(sock);
    }
}

void escape_expose(int fd, enum detail detail)
{
    if (!needs_escape(fd))
        return;

    const int saved_errno = socket_enter();

    begin_exposure(fd, detail);
    finish_exposure(fd, socket_deadline());
    socket_leave(saved_errno);
}

static int next_inheritable(int fd)
{
    for (fd = table_next(fd); fd >= 0; fd = table_next(fd + 1))
        if (!(sys_fcntl(fd, F_GETFD, 0) & FD_CLOEXEC))
            break;
    return fd;
}

/* All are sent back first, so that they take one round trip together. */
static void expose_inheritable(enum detail detail)
{
    const uint64_t deadline = socket_deadline();

    for (int fd = next_inheritable(0); fd >= 0; fd = next_inheritable(fd + 1))
        begin_exposure(fd, detail);
    for (int fd = next_inheritable(0); fd >= 0; fd = next_inheritable(fd + 1))
        finish_exposure(fd, deadline);
}

void escape_inheritable(enum detail detail)
{
    if (table_next(0) < 0)
        return;

    const int saved_errno = socket_enter();

    if (!self_is_borrowed())
        expose_inheritable(detail);
    else
        for (int fd = next_inheritable(0); fd >= 0; fd = next_inheritable(fd + 1))
            borrower_pass_on(fd);
    socket_leave(saved_errno);
}

void escape_inheritable_leftovers(void)
{
    for (int fd = table_next(0); fd >= 0; fd = table_next(fd + 1)) {
        struct socket *sock = lookup_find(fd);

        if (!sock)
            continue;
        drive_refresh(sock, CHANNEL_IN);
        if (sock->spell && source_needs_spare(&sock->spell->stream.rx) &&
            next_inheritable(fd) == fd && kernel_input_ended(fd) &&
            input_available(sock) <= STAND_IN_SIZE)
            escape_socket(sock, DETAIL_FORK_UNREAD);
        socket_unlock(sock);
    }
}
