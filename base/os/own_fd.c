#include "base/os/own_fd.h"

#include "base/fd_map.h"
#include "base/sys.h"

#include <errno.h>
#include <sys/resource.h>

/* Well above select()'s range, yet low enough to keep the kernel's descriptor table small. */
#define HIGHEST_FLOOR 3072

/* Free descriptors that the program must keep. A new one needs twice that, to avoid flapping. */
#define HEADROOM 16

#define WORD_BITS 64

static _Atomic uint64_t owned[FD_LIMIT / WORD_BITS];
static _Atomic int owned_count;
static _Atomic int owned_end;
static _Atomic int known_limit;

static int read_limit(void)
{
    struct rlimit limit = {0};

    sys_getrlimit(RLIMIT_NOFILE, &limit);
    known_limit = limit.rlim_cur < FD_LIMIT ? (int)limit.rlim_cur : FD_LIMIT;
    return known_limit;
}

/* Whether fewer than `wanted` numbers are free, if `fd` is the lowest that was. */
static bool fewer_free_than(int wanted, int fd, int limit)
{
    int available = limit - fd;

    if (available - owned_count >= wanted)
        return false;
    for (int own = own_fd_next(fd); own >= 0 && own < limit; own = own_fd_next(own + 1))
        available--;
    return available < wanted;
}

void own_fd_guard(int fd)
{
    if (fd < 0 || fd >= FD_LIMIT)
        return;
    for (int end = owned_end; end <= fd && !atomic_compare_exchange_weak(&owned_end, &end, fd + 1);)
        ;
    if (!(atomic_fetch_or(&owned[fd / WORD_BITS], bit_of(fd)) & bit_of(fd)))
        owned_count++;
}

void own_fd_unguard(int fd)
{
    if (own_fd_is(fd) && (atomic_fetch_and(&owned[fd / WORD_BITS], ~bit_of(fd)) & bit_of(fd)))
        owned_count--;
}

static int copy_within(int fd, int limit)
{
    const int floor = (int)min_size((size_t)(limit - limit / 4), HIGHEST_FLOOR);
    const int copy = sys_fcntl(fd, F_DUPFD_CLOEXEC, floor);

    if (copy >= FD_LIMIT) {
        sys_close(copy);
        errno = EMFILE;
        return -1;
    }
    own_fd_guard(copy);
    return copy;
}

int own_fd_copy(int fd)
{
    return copy_within(fd, read_limit());
}

int own_fd_adopt(int fd)
{
    if (fd < 0)
        return -1;

    const int limit = read_limit();
    const bool is_scarce = fewer_free_than(2 * HEADROOM, fd, limit);
    const int moved = is_scarce ? -1 : copy_within(fd, limit);
    const int saved_errno = is_scarce ? EMFILE : errno;

    sys_close(fd);
    errno = saved_errno;
    return moved;
}

void own_fd_close(int fd)
{
    const int saved_errno = errno;

    if (fd < 0)
        return;
    own_fd_unguard(fd);
    sys_close(fd);
    errno = saved_errno;
}

bool own_fd_is(int fd)
{
    return fd >= 0 && fd < owned_end && (owned[fd / WORD_BITS] & bit_of(fd));
}

int own_fd_next(int fd)
{
    for (; fd >= 0 && fd < owned_end; fd = (fd / WORD_BITS + 1) * WORD_BITS) {
        const uint64_t rest = owned[fd / WORD_BITS] >> (fd % WORD_BITS);

        if (rest)
            return fd + __builtin_ctzll(rest);
    }
    return -1;
}

size_t own_fd_allowance(void)
{
    return (size_t)(known_limit > 0 ? known_limit : read_limit()) / 16;
}

bool own_fd_are_plentiful(void)
{
    return (size_t)owned_count < 3 * own_fd_allowance();
}

bool own_fd_within_limit(void)
{
    const int lowest = own_fd_next(0);

    return lowest >= 0 && lowest < read_limit();
}

/* own_fd_within_limit() reads the limit anew, so the cheap test is made again after it. */
bool own_fd_crowded_by(int fd)
{
    return owned_count > 0 && fewer_free_than(HEADROOM, fd, known_limit) && own_fd_within_limit() &&
           fewer_free_than(HEADROOM, fd, known_limit);
}
