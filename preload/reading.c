/* read() and the recv() family. */
#include "base/clock.h"
#include "preload/export.h"
#include "preload/passed.h"
#include "preload/vector.h"
#include "socket/call/descriptors.h"
#include "socket/call/receive.h"
#include "wait/outcome.h"

#include <limits.h>
#include <netinet/tcp.h>

/* With MSG_TRUNC nothing is stored, and the buffers may be NULL. */
static char nowhere;

/* Out of line, so that a call on a file needs no stack frame. */
static OUT_OF_LINE ssize_t read_tracked(int fd, void *buffer, size_t length)
{
    struct io io;

    buffer_io(&io, buffer, length, 0);
    return io_receive(fd, &io) ? io.result : io_received(&io, REAL(read)(fd, buffer, length));
}

static inline ssize_t read_any(int fd, void *buffer, size_t length)
{
    return table_has(fd) && length > 0 && length < POINTER_BEYOND ? read_tracked(fd, buffer, length)
                                                                  : REAL(read)(fd, buffer, length);
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
    return read_any(fd, buffer, length);
}

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
    if (length > room)
        __chk_fail();
    return read_any(fd, buffer, length);
}

EXPORT ssize_t readv(int fd, const struct iovec *pieces, int count)
{
    struct io io;

    if (!table_has(fd) || !vector_io(&io, pieces, (size_t)count, 0) || io_is_empty(&io))
        return REAL(readv)(fd, pieces, count);
    return io_receive(fd, &io) ? io.result : io_received(&io, REAL(readv)(fd, pieces, count));
}

EXPORT ssize_t preadv2(int fd, const struct iovec *pieces, int count, off_t offset, int flags)
{
    struct io io;

    if (offset != -1 || !table_has(fd) ||
        !vector_io_with_flags(&io, pieces, (size_t)count, flags) || io_is_empty(&io))
        return REAL(preadv2)(fd, pieces, count, offset, flags);
    return io_receive(fd, &io) ? io.result
                               : io_received(&io, REAL(preadv2)(fd, pieces, count, offset, flags));
}

EXPORT_ALIAS(preadv64v2, preadv2);

/* As in the kernel, the bytes are gone even if this fails. */
static bool put_no_address(socklen_t *length)
{
    if (pointer_is_null(length) || *length > INT_MAX) {
        errno = pointer_is_null(length) ? EFAULT : EINVAL;
        return false;
    }
    *length = 0;
    return true;
}

/* `room` is where the library would store the bytes. */
static HOT_INLINE ssize_t receive_any(int fd, void *buffer, void *room, size_t length, int flags,
                                      struct sockaddr *address, socklen_t *address_length)
{
    struct io io;

    buffer_io(&io, room, length, flags);
    if (!io_receive(fd, &io))
        return io_received(&io, REAL(recvfrom)(fd, buffer, length, flags, address, address_length));
    return io.result >= 0 && address && !put_no_address(address_length) ? -1 : io.result;
}

static OUT_OF_LINE ssize_t receive_oddly(int fd, void *buffer, size_t length, int flags,
                                         struct sockaddr *address, socklen_t *address_length)
{
    return receive_any(fd, buffer, flags & MSG_TRUNC ? &nowhere : buffer, length, flags, address,
                       address_length);
}

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
    return buffer_is_ordinary(buffer, length) && LIKELY(!(flags & ~RECEIVE_PLAIN_FLAGS))
               ? receive_any(fd, buffer, buffer, length, flags, NULL, NULL)
               : receive_oddly(fd, buffer, length, flags, NULL, NULL);
}

EXPORT ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags)
{
    return __recvfrom_chk(fd, buffer, length, room, flags, NULL, NULL);
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, struct sockaddr *address,
                        socklen_t *address_length)
{
    return address ? receive_oddly(fd, buffer, length, flags, address, address_length)
                   : recv(fd, buffer, length, flags);
}

EXPORT ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
                              struct sockaddr *address, socklen_t *address_length)
{
    if (length > room)
        __chk_fail();
    return recvfrom(fd, buffer, length, flags, address, address_length);
}

/* Returns the room that it has used. As in the kernel, what does not fit is cut off. */
static size_t put_queue(struct msghdr *message, int queue)
{
    const size_t room = pointer_is_null(message->msg_control) ? 0 : message->msg_controllen;
    const struct cmsghdr header = {.cmsg_len = min_size(room, CMSG_LEN(sizeof queue)),
                                   .cmsg_level = IPPROTO_TCP,
                                   .cmsg_type = TCP_CM_INQ};

    if (room < CMSG_LEN(sizeof queue))
        message->msg_flags |= MSG_CTRUNC;
    if (room < sizeof header)
        return 0;
    memcpy(message->msg_control, &header, sizeof header);
    memcpy((char *)message->msg_control + sizeof header, &queue, header.cmsg_len - sizeof header);
    return min_size(room, CMSG_SPACE(sizeof queue));
}

/* The top bit is the kernel's own, if it runs 32-bit programs. */
static bool kernel_refuses_flags(int fd, int flags)
{
    const int saved_errno = errno;
    const bool refuses = flags < 0 && sys_recvmsg(fd, NULL, flags) < 0 && errno == EINVAL;

    errno = saved_errno;
    return refuses;
}

static size_t total_of(const struct msghdr *message)
{
    size_t total = 0;

    for (size_t i = 0; i < message->msg_iovlen; i++)
        total = min_size(total + message->msg_iov[i].iov_len, MOST_BYTES);
    return total;
}

static ssize_t receive_untracked(int fd, struct msghdr *message, int flags)
{
    const ssize_t result = REAL(recvmsg)(fd, message, flags);

    if (result >= 0)
        passed_each(message, descriptors_received);
    return result;
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    struct io io;

    if (!table_has(fd))
        return receive_untracked(fd, message, flags);
    if (pointer_is_null(message) || kernel_refuses_flags(fd, flags) ||
        (message->msg_name && message->msg_namelen > INT_MAX) ||
        !vector_io(&io, message->msg_iov, message->msg_iovlen, flags))
        return REAL(recvmsg)(fd, message, flags);
    if (flags & MSG_TRUNC)
        buffer_io(&io, &nowhere, total_of(message), flags);
    io.wants_queue = true;
    if (!io_receive(fd, &io))
        return io_received(&io, REAL(recvmsg)(fd, message, flags));
    if (io.result >= 0) {
        message->msg_namelen = message->msg_name ? 0 : message->msg_namelen;
        message->msg_flags = flags & MSG_CMSG_CLOEXEC;
        message->msg_controllen = io.queue >= 0 ? put_queue(message, io.queue) : 0;
    }
    return io.result;
}

/* As in the kernel, the timeout is looked at only between two messages. */
static int receive_each(int fd, struct mmsghdr *messages, unsigned count, int flags,
                        struct timespec *timeout)
{
    const int saved_errno = errno;
    const uint64_t began = timeout ? clock_now() : 0;
    const uint64_t deadline = deadline_after(timeout);
    int each = flags & ~MSG_WAITFORONE;
    unsigned done = 0;

    while (done < count && (done == 0 || clock_now() < deadline)) {
        const ssize_t length = recvmsg(fd, &messages[done].msg_hdr, each);

        if (length < 0 && done == 0)
            return -1;
        if (length < 0) {
            io_keep_error(fd, errno);
            break;
        }
        messages[done++].msg_len = (unsigned)length;
        each |= flags & MSG_WAITFORONE ? MSG_DONTWAIT : 0;
    }
    if (timeout && done > 0)
        *timeout = timeout_left(*timeout, began);
    errno = saved_errno;
    return (int)done;
}

static int receive_many_untracked(int fd, struct mmsghdr *messages, unsigned count, int flags,
                                  struct timespec *timeout)
{
    const int done = REAL(recvmmsg)(fd, messages, count, flags, timeout);

    for (int i = 0; i < done; i++)
        passed_each(&messages[i].msg_hdr, descriptors_received);
    return done;
}

EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
                    struct timespec *timeout)
{
    struct io io = {.flags = flags};

    if (!table_has(fd))
        return receive_many_untracked(fd, messages, count, flags, timeout);
    if (pointer_is_null(messages) || !timeout_is_valid(timeout) ||
        (flags & (MSG_OOB | MSG_ERRQUEUE)) || kernel_refuses_flags(fd, flags))
        return REAL(recvmmsg)(fd, messages, count, flags, timeout);
    if (!io_leave_batch(fd, &io))
        return receive_each(fd, messages, count, flags, timeout);

    const int done = REAL(recvmmsg)(fd, messages, count, flags, timeout);
    ssize_t total = done < 0 ? -1 : 0;

    for (int i = 0; i < done; i++)
        total += messages[i].msg_len;
    io_received(&io, total);
    return done;
}
