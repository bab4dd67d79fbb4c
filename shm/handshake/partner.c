#include "shm/handshake/partner.h"

#include "base/os/own_fd.h"
#include "base/os/rights.h"
#include "base/sys.h"
#include "shm/doorbell.h"

#include <errno.h>
#include <sys/sysmacros.h>

/* fstat() and fstatfs() would ask the daemon of a FUSE file, which need never answer. */
static bool describe(int file, struct statx *status)
{
    return sys_call(SYS_statx, file, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                    STATX_TYPE | STATX_INO | STATX_UID, status) == 0;
}

/* Inode numbers wrap, so anybody can come by a socket with a given one, but not with its owner. */
static bool stands_for(const struct statx *status, const struct shm_owner *owner)
{
    return S_ISSOCK(status->stx_mode) && status->stx_ino == owner->inode &&
           status->stx_uid == owner->user && shm_owner_is_one_user(owner->user);
}

/* Every socket is on one device, which no other file system can claim. */
static bool is_token_of_far_socket(int file, const struct shm_partner *partner)
{
    const int flags = sys_fcntl(file, F_GETFL, 0);
    struct statx status;
    struct stat any_socket;

    return flags >= 0 && (flags & O_PATH) && describe(file, &status) &&
           sys_fstat(partner->fd, &any_socket) == 0 &&
           makedev(status.stx_dev_major, status.stx_dev_minor) == any_socket.st_dev &&
           stands_for(&status, &partner->far);
}

enum reason shm_partner_find_self(struct shm_self *self, struct handshake_request *request)
{
    struct shm_owner near;
    struct statx status;
    const enum reason reason = shm_owner_find(&request->local, &request->peer, &near);

    if (reason)
        return reason;
    if (near.inode == 0)
        return REASON_NO_PEER;
    *self = (struct shm_self){.request = request, .cookie = near.cookie, .token = -1};
    if (near.user == sys_geteuid())
        return REASON_NONE;
    if (request->open_token)
        self->token = request->open_token(request);

    /* The connection may be gone, and the one that was found somebody else's. */
    if (self->token >= 0 && describe(self->token, &status) && stands_for(&status, &near))
        return REASON_NONE;
    own_fd_close(self->token);
    return REASON_UNPROVEN;
}

/*
 * After a reset anybody may make a new connection with the same four-tuple. So the far socket
 * counts only if the near one, looked up after it, is still ours.
 */
static enum reason find_far_socket(const struct shm_self *self, struct shm_owner *far)
{
    const union endpoint *const here = &self->request->local;
    const union endpoint *const there = &self->request->peer;
    struct shm_owner near;
    enum reason reason = shm_owner_find(there, here, far);

    if (!reason)
        reason = shm_owner_find(here, there, &near);
    if (reason)
        return reason;
    return far->inode != 0 && near.cookie == self->cookie ? REASON_NONE : REASON_NO_PEER;
}

static enum reason find_far_notice(struct shm_visit *visit, struct shm_owner *far)
{
    const enum shm_company company = shm_notice_look(visit->notice, &far->cookie);

    if (company == SHM_PAIRED)
        return REASON_NONE;
    return company == SHM_ALONE ? REASON_NO_PEER : REASON_UNPROVEN;
}

enum reason shm_partner_identify(struct shm_partner *partner, int fd, const struct shm_self *self)
{
    struct shm_owner far;
    struct ucred other;
    socklen_t length = sizeof other;

    if (self->visit) {
        *partner = (struct shm_partner){.fd = fd};
        return find_far_notice(self->visit, &partner->far);
    }

    const enum reason reason = find_far_socket(self, &far);

    if (reason)
        return reason;
    if (sys_getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &length) != 0 ||
        !shm_owner_is_one_user(far.user))
        return REASON_UNPROVEN;
    *partner = (struct shm_partner){
        .fd = fd,
        .far = far,
        .process = other,
        .proven = other.uid == far.user,
        .is_own_user = other.uid == sys_geteuid() && shm_owner_is_one_user(other.uid),
    };
    return REASON_NONE;
}

static bool introduce(struct shm_partner *partner, struct shm_visit *visit)
{
    if (partner->has_our_token || (visit->request.listens && !partner->proven))
        return true;
    partner->has_our_token = true;
    return shm_visit_introduce(visit, partner->fd);
}

/* Whoever has a token can pass for this end, so a stranger must not get one to relay. */
bool shm_partner_show_token(struct shm_partner *partner, const struct shm_self *self)
{
    if (self->visit)
        return introduce(partner, self->visit);
    if (self->token < 0 || partner->has_our_token || !(partner->proven || partner->is_own_user))
        return true;
    partner->has_our_token = true;
    return rights_send(partner->fd, "", 1, self->token, MSG_DONTWAIT) == 1;
}

/* A proxy beside this end may have got the client's port number for its own connection. */
static bool is_tied_to_a_neighbour(const struct shm_introduction *other)
{
    struct shm_owner owner;

    return shm_owner_find(&other->peer, &other->local, &owner) == REASON_NONE && owner.inode != 0;
}

static enum reason take_introduction(struct shm_partner *partner, struct shm_visit *visit)
{
    struct shm_introduction other;
    const enum shm_acquaintance heard = shm_visit_hear(partner->fd, &other);

    if (heard == SHM_NOT_INTRODUCED_YET)
        return REASON_NONE;
    if (heard == SHM_NO_INTRODUCTION || other.place != partner->far.cookie)
        return REASON_NO_PEER;

    const bool is_mirror = endpoint_equal(&other.local, &visit->request.peer) &&
                           endpoint_equal(&other.peer, &visit->request.local);

    /* The true peer never fails these, and a twin must not get to try until it passes by chance. */
    if (!shm_visit_agrees(visit, &other) || (!is_mirror && is_tied_to_a_neighbour(&other))) {
        visit->notice->shunned = other.place;
        return REASON_UNPROVEN;
    }
    /* No kernel gives this pid, so its peers are never taken for those that one vouches for. */
    partner->process = (struct ucred){-1, (uid_t)other.alias, (gid_t)(other.alias >> 32)};
    partner->proven = true;
    return REASON_NONE;
}

enum reason shm_partner_take_token(struct shm_partner *partner, const struct shm_self *self)
{
    char byte;

    if (self->visit)
        return take_introduction(partner, self->visit);

    /* A peek leaves every file with the socket: see shm/doorbell.h. */
    const struct rights_received got =
        rights_receive(partner->fd, &byte, 1, MSG_DONTWAIT | MSG_PEEK);

    if (got.length < 0 && errno == EAGAIN)
        return REASON_NONE;
    if (got.file < 0)
        return got.length > 0 && got.cut_short ? REASON_RESOURCES : REASON_UNPROVEN;
    own_fd_guard(got.file);
    if (got.cut_short || !is_token_of_far_socket(got.file, partner)) {
        shm_close_apart(got.file);
        return REASON_UNPROVEN;
    }
    own_fd_close(got.file);
    sys_recv(partner->fd, &byte, 1, MSG_DONTWAIT);
    partner->proven = true;
    return REASON_NONE;
}
