/* What the library asks of the kernel's TCP socket. Nothing here blocks or can be cancelled. */
#pragma once

#include "base/endpoint.h"
#include "link/channel.h"
#include "shm/folder/visit.h"
#include "stream/event.h"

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
ssize_t kernel_receive(int fd, struct cursor *to, size_t limit, enum channel_take take);
ssize_t kernel_send(int fd, struct cursor *from, int flags);

/* `expected` is the caller's count of bytes read, and at least `taken` are sure to have been. */
void kernel_inspect(int fd, uint64_t taken, uint64_t expected, bool with_head,
                    struct tcp_input *input);
void kernel_measure(int fd, bool accepted, struct tcp_output *output);
struct shm_tally kernel_tally(int fd, bool accepted);

/* One system call. It changes with every write and shutdown, and with each acknowledgement. */
uint64_t kernel_output_signature(int fd);

/* Whether a socket from elsewhere is connected and has usable counters, and which end it is. */
bool kernel_find_role(int fd, bool *accepted);

/* As open_token() in link/handshake.h. */
int kernel_open_token(int fd);

/* 0 if it is no socket. */
uint64_t kernel_inode(int fd);

size_t kernel_unread(int fd);
size_t kernel_unacknowledged(int fd);
size_t kernel_unsent(int fd);

/* In bytes a second, when it last had something to send. */
uint64_t kernel_delivery_rate(int fd);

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

/* TCP_NOTSENT_LOWAT, which limits a write as the send buffer does. Returns the old one. */
int kernel_swap_low_water(int fd, int mark);

/* Resets the connection for all who hold it. */
void kernel_reset(int fd);

struct linger kernel_get_linger(int fd);
void kernel_set_linger(int fd, struct linger linger);

/* SO_RCVTIMEO or SO_SNDTIMEO, in nanoseconds; 0 for none. */
uint64_t kernel_timeout(int fd, int name);

bool kernel_own_address(int fd, union endpoint *endpoint);
bool kernel_peer_address(int fd, union endpoint *endpoint);
