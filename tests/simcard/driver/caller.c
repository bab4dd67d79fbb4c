#include "tests/simcard/driver/caller.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#define HEADER 100
#define TRAILER 2

void caller_open(struct caller *caller)
{
    struct epoll_event event = {.events = EPOLLET | (caller->writes ? EPOLLOUT : EPOLLIN)};

    caller->file = caller->way == WAY_FILE ? memfd_create("payload", 0) : -1;
    caller->epoll = caller->style == EDGE_TRIGGERED ? epoll_create1(0) : -1;
    if (caller->style == EDGE_TRIGGERED)
        EXPECT(epoll_ctl(caller->epoll, EPOLL_CTL_ADD, caller->end->fd, &event) == 0,
               "epoll_ctl: %s", strerror(errno));
}

void caller_close(struct caller *caller)
{
    if (caller->epoll >= 0)
        close(caller->epoll);
    if (caller->file >= 0)
        close(caller->file);
}

/* They lie in reverse order, so that running on from one into the next gives wrong bytes. */
static void cut_into_pieces(struct caller *caller)
{
    const size_t length = caller->length;
    const bool is_whole = caller->way == WAY_PLAIN || caller->way == WAY_FILE;
    const size_t first = is_whole            ? length
                         : caller->is_framed ? min_size(HEADER, length)
                                             : length / 2;
    const size_t last = caller->is_framed ? min_size(TRAILER, length - first) : 0;

    caller->pieces[0] = (struct iovec){caller->buffer + length - first, first};
    caller->pieces[1] = (struct iovec){caller->buffer + last, length - first - last};
    caller->pieces[2] = (struct iovec){caller->buffer, last};
}

/* TCP may still hold the old pages, so they are dropped and not overwritten. */
static void rewrite_file(struct caller *caller)
{
    caller->offset = 0;
    EXPECT(ftruncate(caller->file, 0) == 0 &&
               pwrite(caller->file, caller->buffer, caller->length, 0) == (ssize_t)caller->length,
           "cannot write the file: %s", strerror(errno));
}

void caller_load(struct caller *caller, uint8_t *buffer, size_t length)
{
    size_t ahead = 0;

    caller->buffer = buffer;
    caller->left = caller->length = length;
    cut_into_pieces(caller);
    for (size_t i = 0; caller->writes && i < MOST_PIECES; ahead += caller->pieces[i++].iov_len)
        end_fill(caller->end, ahead, caller->pieces[i].iov_base, caller->pieces[i].iov_len);
    if (caller->way == WAY_FILE)
        rewrite_file(caller);
}

static ssize_t call(struct caller *caller, int flags)
{
    const int fd = caller->end->fd;
    const struct iovec *const pieces = caller->pieces;
    struct msghdr message = {.msg_iov = caller->pieces, .msg_iovlen = MOST_PIECES};

    if (caller->way == WAY_PLAIN)
        return caller->writes ? send(fd, pieces->iov_base, pieces->iov_len, flags | MSG_NOSIGNAL)
                              : recv(fd, pieces->iov_base, pieces->iov_len, flags);
    if (caller->way == WAY_MESSAGE || flags != 0)
        return caller->writes ? sendmsg(fd, &message, flags | MSG_NOSIGNAL)
                              : recvmsg(fd, &message, flags);
    if (caller->way == WAY_FILE)
        return sendfile(fd, caller->file, &caller->offset, caller->left);
    return (caller->writes ? writev : readv)(fd, pieces, MOST_PIECES);
}

/* The bytes are spoilt, so that a late read of them gives wrong ones. */
static void advance(struct caller *caller, size_t count)
{
    size_t done = 0;

    for (struct iovec *piece = caller->pieces; done < count; piece++) {
        const size_t step = min_size(piece->iov_len, count - done);

        if (!caller->writes)
            end_verify(caller->end, done, piece->iov_base, step);
        memset(piece->iov_base, 0xee, step);
        *piece = (struct iovec){(char *)piece->iov_base + step, piece->iov_len - step};
        done += step;
    }
    caller->left -= count;
}

ssize_t caller_try(struct caller *caller, int flags)
{
    struct end *const end = caller->end;
    const ssize_t count = call(caller, flags);

    EXPECT(simcard_exposed(caller->buffer, caller->length) == 0,
           "the %s's buffer is exposed after %s", end->name, caller_name(caller));
    if (count <= 0)
        return count;
    EXPECT((size_t)count <= caller->left, "%s moved too much", caller_name(caller));
    advance(caller, (size_t)count);
    if (!(flags & MSG_PEEK))
        *(caller->writes ? &end->sent : &end->received) += (uint64_t)count;
    return count;
}

void caller_wait(const struct caller *caller)
{
    struct pollfd ready = {.fd = caller->end->fd, .events = caller->writes ? POLLOUT : POLLIN};
    struct epoll_event event;
    const int count =
        caller->style == POLLING ? poll(&ready, 1, -1) : epoll_wait(caller->epoll, &event, 1, -1);

    EXPECT(count == 1 || errno == EINTR, "a wait gave %d: %s", count, strerror(errno));
}

const char *caller_name(const struct caller *caller)
{
    static const char *const names[][2] = {
        {"recv", "send"}, {"recvmsg", "sendmsg"}, {"readv", "writev"}, {NULL, "sendfile"}};

    return names[caller->way][caller->writes];
}
