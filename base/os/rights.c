#include "base/os/rights.h"

#include "base/sys.h"

#include <string.h>

union attachment {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

ssize_t rights_send(int fd, const void *bytes, size_t size, int file, int flags)
{
    union attachment attachment = {.space = {0}};
    struct iovec piece = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};

    if (file >= 0) {
        attachment.header.cmsg_len = CMSG_LEN(sizeof file);
        attachment.header.cmsg_level = SOL_SOCKET;
        attachment.header.cmsg_type = SCM_RIGHTS;
        memcpy(attachment.space + CMSG_LEN(0), &file, sizeof file);
        message.msg_control = &attachment;
        message.msg_controllen = sizeof attachment;
    }
    return sys_sendmsg(fd, &message, flags | MSG_NOSIGNAL);
}

static int attached_file(const struct msghdr *message)
{
    const struct cmsghdr *const header = CMSG_FIRSTHDR(message);
    int file = -1;

    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS &&
        header->cmsg_len == CMSG_LEN(sizeof file))
        memcpy(&file, CMSG_DATA(header), sizeof file);
    return file;
}

struct rights_received rights_receive(int fd, void *bytes, size_t size, int flags)
{
    union attachment attachment;
    struct iovec piece = {bytes, size};

    /* The padding of CMSG_SPACE() would make room for a second descriptor. */
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = &attachment,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    const ssize_t length = sys_recvmsg(fd, &message, flags | MSG_CMSG_CLOEXEC);

    return (struct rights_received){.length = length,
                                    .file = length < 0 ? -1 : attached_file(&message),
                                    .cut_short = message.msg_flags & MSG_CTRUNC};
}
