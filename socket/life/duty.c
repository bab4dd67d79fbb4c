#include "socket/life/duty.h"

#include "socket/core/share.h"
#include "socket/life/attach.h"
#include "socket/life/close.h"
#include "socket/life/handshake.h"
#include "socket/life/policy.h"
#include "socket/shifted/attend.h"
#include "socket/shifted/drive.h"

#include <errno.h>

/* Returns a channel that is to be destroyed, or NULL. */
static struct channel *tend_spell(struct socket *sock)
{
    struct spell *spell = sock->spell;
    const enum detail wanted = share_wanted(sock);

    spell->attention.is_present = true;
    if (wanted && spell->haste < HASTE_ALL && sock->life == LIFE_OPEN)
        drive_part(sock, wanted, HASTE_ALL);
    if (sock->fd >= 0 && spell->haste != HASTE_NOW)
        attend_stream(sock);
    close_tend(sock);

    struct channel *channel = attach_take_channel(sock);

    spell->attention.is_present = false;
    attach_end_if_due(sock);
    return channel;
}

static bool needs_task(const struct socket *sock)
{
    if (sock->spell)
        return sock->spell->channel || !policy_is_held(HOLD_TASKS);
    return sock->phase == PHASE_HANDSHAKE || sock->request || sock->attempt.channel;
}

static void retire(struct socket *sock)
{
    if (sock->spell)
        attach_unwatch(sock);
    if (sock->kernel_task.enrolled)
        service_retire(&sock->kernel_task);
    service_retire(&sock->task);
    sleep_release_bells();
    socket_wake(sock);
    close_free_if_done(sock);
}

static void run(struct task *task)
{
    struct socket *sock = CONTAINER_OF(task, struct socket, task);

    socket_lock(sock);
    if (!sock->spell || sock->request || sock->attempt.channel)
        handshake_tend(sock);

    struct channel *spent = sock->spell ? tend_spell(sock) : NULL;

    close_tend(sock);
    if (spent) {
        socket_unlock(sock);
        spent->peer->ops->destroy(spent);
        socket_lock(sock);
    }
    if (!needs_task(sock))
        retire(sock);
    socket_unlock(sock);
}

bool duty_enrol(struct socket *sock)
{
    if (sock->task.enrolled)
        return true;
    if (!service_enrol(&sock->task, run))
        return false;
    sleep_retain_bells();
    return true;
}

void duty_resume(struct socket *sock)
{
    if (sock->spell && !sock->task.enrolled && !policy_is_held(HOLD_TASKS) &&
        !(duty_enrol(sock) && attach_watch(sock)))
        drive_reset(sock, detail_of_error(errno, DETAIL_NO_THREAD));
    service_wake(&sock->task);
}
