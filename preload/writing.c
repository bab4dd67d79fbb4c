/* write() and the send() family. */
#include "preload/export.h"
#include "preload/vector.h"
#include "stream/at_once.h"
#include "stream/descriptors.h"
#include "stream/escape.h"
#include "stream/io.h"
#include "stream/kernel.h"
#include "stream/on_tcp.h"
#include "stream/table.h"

static OFTEN_OUT_OF_LINE ssize_t write_slowly(int fd, const void *buffer, size_t length)
{
    struct on_tcp call;

    if (on_tcp_begin(&call, fd, length, 0, true))
        return on_tcp_end(&call, REAL(write)(fd, buffer, length), true);

    struct io io = {.bytes = buffer_cursor(buffer, length)};

    return stream_send(fd, &io) ? io.result : stream_sent(&io, REAL(write)(fd, buffer, length));
}

/* Out of line, so that a call on a file needs no stack frame. */
static OUT_OF_LINE ssize_t write_tracked(int fd, const void *buffer, size_t length)
{
    const size_t count = stream_send_at_once(fd, buffer, min_size(length, MOST_BYTES), 0);

    return LIKELY(count > 0) ? (ssize_t)count : write_slowly(fd, buffer, length);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
    return stream_tracks(fd) ? write_tracked(fd, buffer, length) : REAL(write)(fd, buffer, length);
}

EXPORT ssize_t writev(int fd, const struct iovec *pieces, int count)
{
    struct io io = {0};

    if (!stream_tracks(fd) || !vector_cursor(&io.bytes, pieces, (size_t)count) || !io.bytes.left)
        return REAL(writev)(fd, pieces, count);
    return stream_send(fd, &io) ? io.result : stream_sent(&io, REAL(writev)(fd, pieces, count));
}

EXPORT ssize_t pwritev2(int fd, const struct iovec *pieces, int count, off_t offset, int flags)
{
    struct io io = {.flags = flags & RWF_NOWAIT ? MSG_DONTWAIT : 0};

    if (offset != -1 || !stream_tracks(fd) || !vector_cursor(&io.bytes, pieces, (size_t)count) ||
        !io.bytes.left)
        return REAL(pwritev2)(fd, pieces, count, offset, flags);
    return stream_send(fd, &io)
               ? io.result
               : stream_sent(&io, REAL(pwritev2)(fd, pieces, count, offset, flags));
}

EXPORT_ALIAS(pwritev64v2, pwritev2);

/* The kernel ignores MSG_ZEROCOPY unless the option is set, and then it owes a notification. */
static void escape_for_flags(int fd, int flags)
{
    if ((flags & (MSG_OOB | MSG_FASTOPEN)) ||
        ((flags & MSG_ZEROCOPY) && kernel_get_int(fd, SOL_SOCKET, SO_ZEROCOPY)))
        stream_escape(fd);
}

static OFTEN_OUT_OF_LINE ssize_t send_any(int fd, const void *buffer, size_t length, int flags,
                                          const struct sockaddr *address, socklen_t address_length)
{
    struct on_tcp call;

    if (!(flags & SEND_FLAGS_OF_NOTE) && on_tcp_begin(&call, fd, length, flags, true))
        return on_tcp_end(&call, REAL(sendto)(fd, buffer, length, flags, address, address_length),
                          true);
    if (!stream_tracks(fd))
        return REAL(sendto)(fd, buffer, length, flags, address, address_length);
    escape_for_flags(fd, flags);

    struct io io = {.bytes = buffer_cursor(buffer, length), .flags = flags};

    return stream_send(fd, &io)
               ? io.result
               : stream_sent(&io, REAL(sendto)(fd, buffer, length, flags, address, address_length));
}

EXPORT OFTEN ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
    const size_t count = stream_send_at_once(fd, buffer, min_size(length, MOST_BYTES), flags);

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
    const char *end = (const char *)message->msg_control + message->msg_controllen;

    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR((struct msghdr *)message, control)) {
        if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS ||
            control->cmsg_len > (size_t)(end - (const char *)control))
            continue;
        for (size_t at = CMSG_LEN(0); at + sizeof(int) <= control->cmsg_len; at += sizeof(int)) {
            int fd;

            memcpy(&fd, (const char *)control + at, sizeof fd);
            stream_escape(fd);
        }
    }
}

static bool has_control(const struct msghdr *message)
{
    return message && message->msg_control && message->msg_controllen > 0;
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    struct io io = {.flags = flags};

    if (stream_end() > 0 && has_control(message))
        escape_passed_descriptors(message);
    if (!stream_tracks(fd) || !message ||
        !vector_cursor(&io.bytes, message->msg_iov, message->msg_iovlen))
        return REAL(sendmsg)(fd, message, flags);
    escape_for_flags(fd, flags);
    if (has_control(message))
        stream_escape(fd);
    return stream_send(fd, &io) ? io.result : stream_sent(&io, REAL(sendmsg)(fd, message, flags));
}

static bool is_whole(const struct msghdr *message, size_t sent)
{
    struct cursor bytes;

    return vector_cursor(&bytes, message->msg_iov, message->msg_iovlen) && bytes.left == sent;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    const int saved_errno = errno;
    unsigned done = 0;

    count = (unsigned)min_size(count, IOV_MAX);
    if (!stream_tracks(fd)) {
        for (unsigned i = 0; stream_end() > 0 && i < count; i++)
            if (has_control(&messages[i].msg_hdr))
                escape_passed_descriptors(&messages[i].msg_hdr);
        return REAL(sendmmsg)(fd, messages, count, flags);
    }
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
