#include "process/process.h"

#include "base/os/log.h"
#include "base/os/own_fd.h"
#include "process/heritage.h"
#include "socket/call/descriptors.h"
#include "socket/call/start.h"
#include "socket/core/family.h"
#include "socket/life/attach.h"
#include "socket/life/close.h"
#include "socket/life/duty.h"
#include "socket/life/escape.h"
#include "socket/life/lookup.h"
#include "socket/life/policy.h"
#include "socket/shifted/drive.h"
#include "zcopy/watch.h"

void process_start(void)
{
    attach_set_last_words(process_exit);
    heritage_adopt();
}

static void note_if_active(struct socket *sock, void *active)
{
    *(bool *)active |= sock->descriptors > 0 && !socket_is_settled(sock);
}

bool process_is_active(void)
{
    bool active = false;

    if (!start_may_act())
        return false;

    const int saved_errno = socket_enter();

    socket_for_each(note_if_active, &active);
    socket_leave(saved_errno);
    return active;
}

static void begin_close(struct socket *sock, void *unused)
{
    (void)unused;
    close_begin(sock);
}

static void hurry_close(struct socket *sock, void *began)
{
    if (sock->life != LIFE_OPEN)
        close_hurry(sock, *(const uint64_t *)began);
}

static bool is_at_rest(const struct socket *sock)
{
    return !sock->task.enrolled;
}

/* A handshake may have a file in meet_dir to remove. */
static void finish_close(struct socket *sock, void *deadline)
{
    if (sock->life != LIFE_OPEN && sock->spell)
        close_finish(sock, *(const uint64_t *)deadline);
    else if (sock->life != LIFE_OPEN && sock->task.enrolled && shm_notices_are_up())
        socket_await(sock, is_at_rest, *(const uint64_t *)deadline);
}

void process_exit(void)
{
    if (!start_may_act())
        return;

    const int saved_errno = socket_enter();
    uint64_t began = clock_now();
    uint64_t deadline = socket_deadline();

    policy_hold(HOLD_STREAMS);
    socket_for_each(begin_close, NULL);
    socket_for_each(hurry_close, &began);
    socket_for_each(finish_close, &deadline);
    socket_leave(saved_errno);
}

/* A relative must not find its socket in the hands of a program that is no more. */
static void part_for_exec(struct socket *sock, void *unused)
{
    (void)unused;
    if (!sock->spell)
        return;
    if (share_has_other_holders(sock))
        sock->share->wanted = DETAIL_RELATIVE_HOLDS;
    drive_part(sock, sock->life == LIFE_OPEN ? DETAIL_EXEC : DETAIL_NONE,
               sock->share ? HASTE_ALL : HASTE_NONE);
    service_wake(&sock->task);
}

static bool may_be_lost(const struct socket *sock)
{
    return !sock->spell || (stream_has_sent_all(&sock->spell->stream) && !share_wanted(sock));
}

static void await_parting(struct socket *sock, void *argument)
{
    const uint64_t deadline = *(const uint64_t *)argument;

    if (sock->spell && sock->is_exposed && sock->life == LIFE_OPEN && !share_wanted(sock) &&
        !escape_finish(sock, deadline))
        return;
    if (drive_await(sock, may_be_lost, deadline) && sock->spell &&
        !stream_has_sent_all(&sock->spell->stream))
        spell_set_guard(sock, true);
}

static void leave(struct socket *sock, void *unused)
{
    (void)unused;
    share_leave(sock);
    close_report(sock);
}

bool process_before_exec(void)
{
    if (!start_is_inert() && table_end() > 0 && self_is_borrowed())
        escape_inheritable(DETAIL_EXEC);
    if (!start_may_act())
        return false;

    const int saved_errno = socket_enter();
    uint64_t deadline = socket_deadline();

    policy_hold(HOLD_STREAMS);
    escape_inheritable(DETAIL_EXEC);
    socket_for_each(part_for_exec, NULL);
    socket_for_each(await_parting, &deadline);
    socket_for_each(leave, NULL);
    socket_leave(saved_errno);
    return true;
}

static void rejoin(struct socket *sock, void *unused)
{
    (void)unused;
    if (sock->life == LIFE_OPEN)
        share_rejoin(sock);
    duty_resume(sock);
}

void process_after_failed_exec(void)
{
    const int saved_errno = socket_enter();

    policy_release(HOLD_STREAMS);
    socket_for_each(rejoin, NULL);
    socket_leave(saved_errno);
}

static void end_channel(struct socket *sock, void *detail)
{
    if (sock->spell && sock->spell->channel)
        drive_part(sock, sock->life == LIFE_OPEN ? *(const enum detail *)detail : DETAIL_NONE,
                   HASTE_CHANNEL);
    service_wake(&sock->task);
}

static void await_rest(struct socket *sock, void *deadline)
{
    drive_await(sock, is_at_rest, *(const uint64_t *)deadline);
}

bool process_suspend(enum detail detail)
{
    if (!start_may_act())
        return false;

    const int saved_errno = socket_enter();
    uint64_t deadline = socket_deadline();

    if (detail == DETAIL_CREDENTIALS)
        log_keep_files();
    policy_hold(HOLD_TASKS);
    socket_for_each(end_channel, &detail);
    socket_for_each(await_rest, &deadline);
    peer_rest();
    service_await_end(clock_later(deadline, clock_now() + SPELL_VERDICT_TIME));
    socket_leave(saved_errno);
    return true;
}

static void resume(struct socket *sock, void *unused)
{
    (void)unused;
    duty_resume(sock);
}

void process_resume(void)
{
    const int saved_errno = socket_enter();

    policy_release(HOLD_TASKS);
    socket_for_each(resume, NULL);
    socket_leave(saved_errno);
}

void process_before_thread_ban(void)
{
    if (!start_may_act())
        return;

    const int saved_errno = socket_enter();

    service_keep();
    socket_leave(saved_errno);
}

void process_before_userfaultfd(void)
{
    if (start_is_inert() || self_is_borrowed())
        return;

    const int saved_errno = socket_enter();

    watch_forbid();
    socket_leave(saved_errno);
}

/* Those that are spared the bar only go back for now. */
static void escape_each(enum detail detail, bool bars_only_shared)
{
    for (int fd = table_next(0); fd >= 0; fd = table_next(fd + 1)) {
        struct socket *sock = lookup_use(fd, detail);

        if (!sock)
            continue;
        if (sock->share || !bars_only_shared) {
            escape_socket(sock, detail);
        } else {
            drive_part(sock, detail, HASTE_ALL);
            escape_finish(sock, socket_deadline());
        }
        socket_unlock(sock);
    }
}

void process_abandon_all(enum detail detail)
{
    if (!start_may_act())
        return;

    const int saved_errno = socket_enter();

    escape_each(detail, false);
    socket_leave(saved_errno);
}

bool process_vacate(enum detail detail)
{
    if (own_fd_next(0) < 0 || !start_may_act())
        return false;

    const int saved_errno = socket_enter();

    policy_hold(HOLD_STREAMS);
    escape_each(detail, true);
    socket_leave(saved_errno);
    process_suspend(detail);

    socket_enter();
    family_close();
    records_hide();
    log_close_files();
    policy_release(HOLD_STREAMS);
    socket_leave(saved_errno);
    process_resume();
    return true;
}

void process_go_inert(void)
{
    if (start_is_inert() || self_is_borrowed())
        return;
    if (process_suspend(DETAIL_SECCOMP)) {
        process_abandon_all(DETAIL_SECCOMP);
        process_vacate(DETAIL_SECCOMP);
        for (int fd = table_next(0); fd >= 0; fd = table_next(fd + 1))
            descriptors_forget(fd);
    }
    start_go_inert();
    signals_withdraw();
}
