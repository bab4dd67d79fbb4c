/* All that a file of cases needs. */
#pragma once

#include "tests/conformance/harness/actors.h"
#include "tests/conformance/harness/calls.h"
#include "tests/conformance/harness/sets.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Above those that a case opens, and below those that Shunt keeps for itself. */
#define UNUSED_FD 90

/*
 * One that Shunt does not know to be harmless, and that does nothing to TCP. SO_TIMESTAMP would not
 * do: it makes the kernel patch its own code, which can crash an emulated guest with two
 * processors.
 */
#define UNKNOWN_OPTION SO_RXQ_OVFL

/* Far longer than the time limit, so a call that waits for the peer fails the case. */
#define NO_DEADLINE "SHUNT_HANDBACK_TIMEOUT_MS=600000"

/* For bytes that stay unread during work that an emulated guest may need many seconds for. */
#define NO_STALL "SHUNT_STALL_TIMEOUT_MS=600000"

/* The kernel takes BEYOND_THE_WINDOW for a reader that is away, and this window does not. */
#define SMALL_WINDOW "SHUNT_WINDOW=65536"
#define BEYOND_THE_WINDOW (200 * KIB)

/* Whether the kernel, which libc's own function asks, would reset if the process were killed. */
static inline bool is_guarded(const struct end *end)
{
    const __auto_type ask_kernel = (__typeof__(&getsockopt))libc_function("getsockopt");
    struct linger linger;

    MUST(ask_kernel(end->fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof(linger)}));
    return linger.l_onoff;
}

/*
 * A step. On RDMA a burst of writes is over only once Shunt has seen them delivered. The last call
 * waits for the socket's lock, and so for the rest of what Shunt does then.
 */
static inline void become_idle(struct end *end, size_t unused)
{
    (void)unused;
    AWAIT(!is_guarded(end));
    queued(end, SIOCOUTQ);
}
