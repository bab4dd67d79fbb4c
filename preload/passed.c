#include "preload/passed.h"

#include "base/os/pointer.h"

#include <limits.h>
#include <string.h>

void passed_each(const struct msghdr *message, void (*visit)(int fd))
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
            visit(fd);
        }
    }
}
