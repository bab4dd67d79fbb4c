/* What the stream asks of the kernel's TCP socket. Nothing here blocks or can be cancelled. */
#pragma once

#include "base/endpoint.h"
#include "link/link.h"

#include <sys/types.h>

/* <netinet/tcp.h> has these, but an older struct tcp_info than <linux/tcp.h>. */
enum {
    STATE_ESTABLISHED = 1,
    STATE_FIN_WAIT1 = 4,
    STATE_FIN_WAIT2 = 5,
    STATE_CLOSE = 7,
    STATE_CLOSE_WAIT = 8,
    STATE_LAST_ACK = 9,
    STATE_CLOSING = 11,
};

static inline bool kernel_state_has_fin(uint8_t state)
{
    return state == STATE_CLOSE_WAIT || state == STATE_LAST_ACK || state == STATE_CLOSING;
}

/* These two return bytes, or a negative errno. */
ssize_t kernel_receive(int fd, struct cursor *to, size_t limit, enum link_take take);
ssize_t kernel_send(int fd, struct cursor *from, int flags);

/* How many bytes anyone has read from, or written to, the socket. False if it cannot be known. */
bool kernel_bytes_read(int fd, uint64_t *bytes);
bool kernel_bytes_written(int fd, bool accepted, uint64_t *bytes);

size_t kernel_unread(int fd);
size_t kernel_unacknowledged(int fd);

/* Whether a FIN or a reset has arrived. Unlike POLLRDHUP this ignores shutdown(SHUT_RD). */
bool kernel_input_ended(int fd);
bool kernel_has_error(int fd);
bool kernel_is_dead(int fd);

/* Sends what Nagle's algorithm, TCP_CORK or MSG_MORE is holding back. */
void kernel_push(int fd);

/* Gives an edge-triggered waiter its EPOLLOUT: now, or as soon as there is room. */
void kernel_announce_room(int fd);

/* Makes the send buffer as large as an ordinary user may, if it is smaller than that. */
void kernel_widen(int fd);

/* Resets the connection for all who hold it. */
void kernel_reset(int fd);

int kernel_get_int(int fd, int level, int name);
void kernel_set_int(int fd, int level, int name, int value);
struct linger kernel_get_linger(int fd);
void kernel_set_linger(int fd, struct linger linger);

/* SO_RCVTIMEO or SO_SNDTIMEO, in nanoseconds; 0 for none. */
uint64_t kernel_timeout(int fd, int name);

bool kernel_own_address(int fd, union endpoint *endpoint);
bool kernel_peer_address(int fd, union endpoint *endpoint);
