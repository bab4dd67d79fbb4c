#include "shm/greeting.h"

#include "base/own_fd.h"
#include "base/sys.h"
#include "shm/doorbell.h"
#include "shm/layout.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

union attachment {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

socklen_t shm_meeting_address(struct sockaddr_un *address, const union endpoint *client,
                              const union endpoint *server)
{
    char client_text[ENDPOINT_TEXT_SIZE];
    char server_text[ENDPOINT_TEXT_SIZE];

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};

    /* An endpoint takes at most 47 characters, so the name fits. */
    const int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "shunt/%.47s-%.47s",
                 endpoint_format(client, client_text), endpoint_format(server, server_text));

    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool shm_greeting_send(int fd, struct shm_greeting greeting, int file)
{
    union attachment attachment = {.space = {0}};
    struct iovec piece = {&greeting, sizeof greeting};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};

    greeting.magic = SHM_MAGIC;
    greeting.version = SHM_VERSION;
    if (file >= 0) {
        attachment.header.cmsg_len = CMSG_LEN(sizeof file);
        attachment.header.cmsg_level = SOL_SOCKET;
        attachment.header.cmsg_type = SCM_RIGHTS;
        memcpy(attachment.space + CMSG_LEN(0), &file, sizeof file);
        message.msg_control = &attachment;
        message.msg_controllen = sizeof attachment;
    }
    return sys_sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof greeting;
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

/* Only a file in memory is sure to close at once. Returns it as one of the library's, or -1. */
static int adopt_if_in_memory(int file, bool *unwanted)
{
    *unwanted = file >= 0 && sys_fcntl(file, F_GET_SEALS, 0) < 0;
    if (!*unwanted)
        return own_fd_adopt(file);
    own_fd_guard(file);
    shm_close_apart(file);
    return -1;
}

/* A greeting is sent in one piece, and a Unix socket does not split one so small. */
static enum shm_hearing judge(struct shm_greeting *greeting, size_t length)
{
    if (length < offsetof(struct shm_greeting, refusal) || greeting->magic != SHM_MAGIC)
        return SHM_HEARD_NONSENSE;
    if (greeting->version != SHM_VERSION) {
        greeting->refusal = REASON_VERSION;
        return SHM_HEARD_REFUSAL;
    }
    if (length != sizeof *greeting || greeting->refusal >= REASON_COUNT)
        return SHM_HEARD_NONSENSE;
    if (greeting->refusal != REASON_NONE)
        return SHM_HEARD_REFUSAL;
    if (greeting->window < SHM_WINDOW_MIN || greeting->window > SHM_WINDOW_MAX)
        return SHM_HEARD_NONSENSE;
    return SHM_HEARD_GREETING;
}

enum shm_hearing shm_greeting_receive(int fd, struct shm_greeting *greeting, int *file)
{
    union attachment attachment;
    struct iovec piece = {greeting, sizeof *greeting};

    /* A peek leaves every file with the socket: see shm/doorbell.h. */
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = &attachment,
                             .msg_controllen = CMSG_LEN(sizeof *file)};
    const ssize_t length = sys_recvmsg(fd, &message, MSG_DONTWAIT | MSG_PEEK | MSG_CMSG_CLOEXEC);

    *file = -1;
    if (length < 0)
        return errno == EAGAIN ? SHM_HEARD_NOTHING_YET : SHM_HEARD_NONSENSE;

    bool unwanted;
    const int attached = adopt_if_in_memory(attached_file(&message), &unwanted);
    const bool cut_short = message.msg_flags & MSG_CTRUNC;
    const enum shm_hearing hearing = unwanted || (cut_short && attached >= 0)
                                         ? SHM_HEARD_NONSENSE
                                         : judge(greeting, (size_t)length);

    if (!unwanted && !cut_short)
        sys_recv(fd, &(struct shm_greeting){0}, (size_t)length, MSG_DONTWAIT);
    if (hearing == SHM_HEARD_GREETING)
        *file = attached;
    else
        own_fd_close(attached);
    return hearing;
}
