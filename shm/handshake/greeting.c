#include "shm/handshake/greeting.h"

#include "base/os/own_fd.h"
#include "base/os/rights.h"
#include "base/sys.h"
#include "shm/doorbell.h"
#include "shm/layout.h"

#include <errno.h>
#include <stdio.h>

socklen_t shm_handshake_address(struct sockaddr_un *address, const union endpoint *client,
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
    greeting.magic = SHM_MAGIC;
    greeting.version = SHM_VERSION;
    return rights_send(fd, &greeting, sizeof greeting, file, MSG_DONTWAIT) == sizeof greeting;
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
    /* A peek leaves every file with the socket: see shm/doorbell.h. */
    const struct rights_received got =
        rights_receive(fd, greeting, sizeof *greeting, MSG_DONTWAIT | MSG_PEEK);

    *file = -1;
    if (got.length < 0)
        return errno == EAGAIN ? SHM_HEARD_NOTHING_YET : SHM_HEARD_NONSENSE;

    /* Only a file in memory is sure to close at once. Any other is that of the doorbell's first
     * word. */
    const bool is_in_memory = got.file >= 0 && sys_fcntl(got.file, F_GET_SEALS, 0) >= 0;
    const enum shm_hearing hearing =
        got.cut_short && got.file >= 0 ? SHM_HEARD_NONSENSE : judge(greeting, (size_t)got.length);

    if (!got.cut_short || got.file < 0)
        sys_recv(fd, &(struct shm_greeting){0}, (size_t)got.length, MSG_DONTWAIT);
    if (is_in_memory && hearing == SHM_HEARD_GREETING) {
        *file = own_fd_adopt(got.file);
    } else if (is_in_memory) {
        sys_close(got.file);
    } else {
        own_fd_guard(got.file);
        shm_close_apart(got.file);
    }
    return hearing;
}
