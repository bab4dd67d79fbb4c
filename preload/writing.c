/* write() and the send() family. */
#include "preload/export.h"
#include "preload/vector.h"
#include "stream/at_once.h"
#include "stream/control.h"
#include "stream/descriptors.h"
#include "stream/escape.h"
#include "stream/io.h"
#include "stream/kernel.h"
#include "stream/on_tcp.h"
#include "stream/table.h"

#include <limits.h>

static OFTEN_OUT_OF_LINE ssize_t write_slowly(int fd, const void *buffer, size_t length)
{
    struct on_tcp call;

    if (length >= POINTER_BEYOND)
        return REAL(write)(fd, buffer, length);
    if (on_tcp_begin(&call, fd, length, 0, true))
        return on_tcp_end(&call, REAL(write)(fd, buffer, length), true);

    struct io io = buffer_io(buffer, length, 0);

    return stream_send(fd, &io) ? io.result : stream_sent(&io, REAL(write)(fd, buffer, length));
}

/* Out of line, so that a call on a file needs no stack frame. */
static OUT_OF_LINE ssize_t write_tracked(int fd, const void *buffer, size_t length)
{
    const size_t count = stream_send_at_once(fd, buffer, length, 0);

    return LIKELY(count > 0) ? (ssize_t)count : write_slowly(fd, buffer, length);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
    return stream_tracks(fd) ? write_tracked(fd, buffer, length) : REAL(write)(fd, buffer, length);
}

EXPORT ssize_t writev(int fd, const struct iovec *pieces, int count)
{
    struct io io;

    if (!stream_tracks(fd) || !vector_io(&io, pieces, (size_t)count, 0) || io_is_empty(&io))
        return REAL(writev)(fd, pieces, count);
    return stream_send(fd, &io) ? io.result : stream_sent(&io, REAL(writev)(fd, pieces, count));
}

EXPORT ssize_t pwritev2(int fd, const struct iovec *pieces, int count, off_t offset, int flags)
{
    struct io io;

    if (offset != -1 || !stream_tracks(fd) ||
        !vector_io_with_flags(&io, pieces, (size_t)count, flags) || io_is_empty(&io))
        return REAL(pwritev2)(fd, pieces, count, offset, flags);
    return stream_send(fd, &io)
               ? io.result
               : stream_sent(&io, REAL(pwritev2)(fd, pieces, count, offset, flags));
}

EXPORT_ALIAS(pwritev64v2, pwritev2);

static bool has_control(const struct msghdr *message)
{
    return message->msg_controllen > 0;
}

static bool send_none_fails(int fd, const struct msghdr *message, int flags)
{
    return sys_sendmsg(fd, message, flags | MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno != EPIPE &&
           errno != EAGAIN;
}

/* Has the kernel judge all but the bytes, by a send of none. If it objects, errno says why. */
static bool kernel_objects(int fd, struct msghdr message, int flags)
{
    const int saved_errno = errno;

    message.msg_iovlen = 0;

    bool objects = !kernel_has_error(fd) && send_none_fails(fd, &message, flags);

    /* A shutdown that the kernel has not heard of yet outranks a malformed control message. */
    if (objects && errno == EINVAL && stream_is_shut(fd)) {
        message.msg_controllen = 0;
        objects = send_none_fails(fd, &message, flags);
    }
    if (!objects)
        errno = saved_errno;
    return objects;
}

/* The kernel ignores MSG_ZEROCOPY unless the option is set, and then it owes a notification. */
static bool needs_kernel(int fd, const struct msghdr *message, int flags)
{
    return (flags & (MSG_OOB | MSG_FASTOPEN)) ||
           message->msg_controllen >= sizeof(struct cmsghdr) ||
           ((flags & MSG_ZEROCOPY) && kernel_get_int(fd, SOL_SOCKET, SO_ZEROCOPY));
}

/* Hands the socket back if the send needs that. False, with errno, if the send is refused. */
static bool prepare_send(int fd, const struct msghdr *message, int flags, const struct io *io)
{
    if (LIKELY(!(flags & SEND_FLAGS_OF_NOTE) && !message->msg_name && !has_control(message) &&
               flags >= 0) ||
        !stream_may_shift(fd))
        return true;
    if (kernel_objects(fd, *message, flags))
        return false;
    if (!needs_kernel(fd, message, flags))
        return true;
    if ((io->faults || (io->bytes.left > 0 && !pointer_is_readable(io->bytes.at))) &&
        !stream_is_shut(fd)) {
        errno = EFAULT;
        return false;
    }
    stream_escape(fd);
    return true;
}

/* A send may connect the socket, and put bytes in its SYN that no offset accounts for. */
static ssize_t finish_send(int fd, struct io *io, ssize_t result)
{
    if ((io->flags & MSG_FASTOPEN) && (result >= 0 || errno == EINPROGRESS))
        stream_escape(fd);
    return stream_sent(io, result);
}

static OFTEN_OUT_OF_LINE ssize_t send_any(int fd, const void *buffer, size_t length, int flags,
                                          const struct sockaddr *address, socklen_t address_length)
{
    struct on_tcp call;

    if (!(flags & SEND_FLAGS_OF_NOTE) && on_tcp_begin(&call, fd, length, flags, true))
        return on_tcp_end(&call, REAL(sendto)(fd, buffer, length, flags, address, address_length),
                          true);
    if (!stream_tracks(fd) || (address && address_length > sizeof(struct sockaddr_storage)))
        return REAL(sendto)(fd, buffer, length, flags, address, address_length);

    const struct msghdr message = {.msg_name = (void *)address, .msg_namelen = address_length};
    struct io io = buffer_io(buffer, length, flags);

    /* Only sendmsg() objects to the top bit. */
    if (!prepare_send(fd, &message, flags & INT_MAX, &io))
        return -1;
    if (stream_send(fd, &io))
        return io.result;
    return finish_send(fd, &io, REAL(sendto)(fd, buffer, length, flags, address, address_length));
}

EXPORT OFTEN ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
    const size_t count = stream_send_at_once(fd, buffer, length, flags);

    return LIKELY(count > 0) ? (ssize_t)count : send_any(fd, buffer, length, flags, NULL, 0);
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags,
                      const struct sockaddr *address, socklen_t address_length)
{
    return address ? send_any(fd, buffer, length, flags, address, address_length)
                   : send(fd, buffer, length, flags);
}

/* The process that receives a socket knows nothing of its link. */
static void escape_passed_descriptors(const struct msghdr *message)
{
    const char *const control = message->msg_control;
    const size_t size = message->msg_controllen;
    struct cmsghdr header;

    if (pointer_is_null(control) || size > INT_MAX)
        return;
    for (size_t at = 0; at + sizeof header <= size; at += CMSG_ALIGN(header.cmsg_len)) {
        memcpy(&header, control + at, sizeof header);
        if (header.cmsg_len < sizeof header || header.cmsg_len > size - at)
            return;
        if (header.cmsg_level != SOL_SOCKET || header.cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t next = sizeof header; next + sizeof(int) <= header.cmsg_len;
             next += sizeof(int)) {
            int fd;

            memcpy(&fd, control + at + next, sizeof fd);
            stream_escape(fd);
        }
    }
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    struct io io;

    if (stream_end() == 0 || pointer_is_null(message))
        return REAL(sendmsg)(fd, message, flags);
    if (!stream_tracks(fd))
        escape_passed_descriptors(message);
    if (!stream_tracks(fd) || !vector_io(&io, message->msg_iov, message->msg_iovlen, flags))
        return REAL(sendmsg)(fd, message, flags);
    if (!prepare_send(fd, message, flags, &io))
        return -1;
    return stream_send(fd, &io) ? io.result
                                : finish_send(fd, &io, REAL(sendmsg)(fd, message, flags));
}

static bool is_whole(const struct msghdr *message, size_t sent)
{
    struct io io;

    return vector_io(&io, message->msg_iov, message->msg_iovlen, 0) && io.bytes.left == sent;
}

static int send_each(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    const int saved_errno = errno;
    unsigned done = 0;

    for (bool goes_on = true; goes_on && done < count; done++) {
        const ssize_t length = sendmsg(fd, &messages[done].msg_hdr, flags);

        if (length < 0 && done == 0)
            return -1;
        if (length < 0)
            break;
        messages[done].msg_len = (unsigned)length;
        goes_on = is_whole(&messages[done].msg_hdr, (size_t)length);
    }
    errno = saved_errno;
    return (int)done;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    if (stream_end() == 0 || pointer_is_null(messages) || count == 0)
        return REAL(sendmmsg)(fd, messages, count, flags);
    count = (unsigned)min_size(count, IOV_MAX);
    if (stream_tracks(fd))
        return send_each(fd, messages, count, flags);
    /* The kernel stops at the first that it refuses, and what follows may be no message. */
    for (unsigned i = 0; i < count && messages[i].msg_hdr.msg_iovlen <= IOV_MAX; i++)
        escape_passed_descriptors(&messages[i].msg_hdr);
    return REAL(sendmmsg)(fd, messages, count, flags);
}
