#include "process/heritage.h"

#include "base/compiler.h"
#include "base/sys.h"
#include "socket/call/descriptors.h"
#include "socket/core/table.h"

/* A poll() tells which are open several times faster than /proc, which may not be there. */
#define AT_ONCE 256

static void adopt_range(int first, size_t count)
{
    struct pollfd fds[AT_ONCE];

    for (size_t i = 0; i < count; i++)
        fds[i] = (struct pollfd){.fd = first + (int)i};
    if (sys_poll_now(fds, count, NULL) < 0)
        return;
    for (size_t i = 0; i < count; i++)
        if (!(fds[i].revents & POLLNVAL) && !table_has(fds[i].fd))
            descriptors_received(fds[i].fd);
}

void heritage_adopt(void)
{
    for (int first = STDERR_FILENO + 1; first < FD_SETSIZE; first += AT_ONCE)
        adopt_range(first, min_size(AT_ONCE, (size_t)(FD_SETSIZE - first)));
}
