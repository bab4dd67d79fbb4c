#include "shm/folder/visit.h"

#include "base/random.h"
#include "base/sys.h"

#include <errno.h>

#define MAGIC UINT64_C(0x746e49746e756853) /* "ShuntInt" */

/* The kernel counts in ticks of up to 10 ms, and a packet may wait for a core. */
#define LEEWAY_MS 30

static uint64_t alias;

bool shm_visit_introduce(struct shm_visit *visit, int fd)
{
    if (alias == 0 && !random_fill(&alias, sizeof alias))
        return false;

    const struct shm_introduction self = {.magic = MAGIC,
                                          .place = visit->notice->place,
                                          .alias = alias,
                                          .tally = visit->take_tally(visit),
                                          .local = visit->request.local,
                                          .peer = visit->request.peer};

    return sys_send(fd, &self, sizeof self, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof self;
}

static bool is_whole(union endpoint *endpoint)
{
    const union endpoint raw = *endpoint;

    return endpoint_set(endpoint, &raw.any, sizeof raw);
}

enum shm_acquaintance shm_visit_hear(int fd, struct shm_introduction *other)
{
    struct iovec piece = {other, sizeof *other};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};

    /* A peek leaves every file with the socket: see shm/doorbell.h. */
    const ssize_t length = sys_recvmsg(fd, &message, MSG_DONTWAIT | MSG_PEEK);

    if (length < 0 && errno == EAGAIN)
        return SHM_NOT_INTRODUCED_YET;
    if (length != sizeof *other || other->magic != MAGIC || (message.msg_flags & MSG_CTRUNC))
        return SHM_NO_INTRODUCTION;
    sys_recv(fd, other, sizeof *other, MSG_DONTWAIT);
    return is_whole(&other->local) && is_whole(&other->peer) ? SHM_INTRODUCED : SHM_NO_INTRODUCTION;
}

/* If the other end has had this end's last byte, it came when it was sent. */
static bool times_agree(const struct shm_tally *now, const struct shm_tally *other)
{
    const uint64_t apart = now->sent_at > other->received_at ? now->sent_at - other->received_at
                                                             : other->received_at - now->sent_at;

    return now->written == 0 || other->received != now->written ||
           apart <= LEEWAY_MS + now->leeway + other->leeway;
}

/* Both ends ask this, one after the other, so a twin fails whether it is ahead or behind. */
bool shm_visit_agrees(struct shm_visit *visit, const struct shm_introduction *other)
{
    const struct shm_tally now = visit->take_tally(visit);
    const union endpoint *const client = visit->request.listens ? &other->peer : &other->local;

    return endpoint_equal(client, shm_client_of(&visit->request)) &&
           other->tally.received <= now.written && other->tally.acknowledged <= now.received &&
           times_agree(&now, &other->tally);
}

void shm_visits_after_fork(void)
{
    alias = 0;
}
