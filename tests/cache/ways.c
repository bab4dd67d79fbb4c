#include "tests/cache/ways.h"

#include "tests/cache/pins.h"

#include <errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Older headers lack these. */
enum {
    DONTNEED_LOCKED = 24,
    COLLAPSE = 25,
    GUARD_INSTALL = 102,
    GUARD_REMOVE = 103
};

#define MOVE (MREMAP_MAYMOVE | MREMAP_FIXED)

/* NOLINTBEGIN(readability-non-const-parameter): they share one type */
#define WAY(name) static bool name(char *base, size_t length, char *spare __attribute__((unused)))

bool ways_map_at(char *base, size_t length, int flags)
{
    return mmap(base, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0) ==
           base;
}

static int fill(void *argument)
{
    const struct iovec *const buffer = argument;

    pins_fill(buffer->iov_base, buffer->iov_len);
    return 0;
}

bool ways_fill_unseen(char *base, size_t length)
{
    static _Alignas(16) char stack[16384];
    struct iovec buffer = {base, length};
    const pid_t child =
        clone(fill, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, &buffer);

    return waitpid(child, NULL, 0) == child;
}

WAY(unmap)
{
    return syscall(SYS_munmap, base, length) == 0 && ways_map_at(base, length, MAP_FIXED_NOREPLACE);
}

WAY(map_over)
{
    return ways_map_at(base, length, MAP_FIXED);
}

WAY(move_in)
{
    return mremap(spare, length, length, MOVE, base) == base;
}

WAY(move_out)
{
    return mremap(base, length, length, MOVE, spare) == spare &&
           ways_map_at(base, length, MAP_FIXED_NOREPLACE);
}

WAY(move_pages_out)
{
    return mremap(base, length, length, MOVE | MREMAP_DONTUNMAP, spare) == spare;
}

WAY(shrink_and_grow)
{
    return mremap(base, length, PAGE, 0) == base && mremap(base, PAGE, length, 0) == base;
}

WAY(discard)
{
    return madvise(base, length, MADV_DONTNEED) == 0;
}

WAY(discard_locked)
{
    return mlock(base, length) == 0 && madvise(base, length, DONTNEED_LOCKED) == 0 &&
           munlock(base, length) == 0;
}

WAY(free_lazily)
{
    return madvise(base, length, MADV_FREE) == 0 && madvise(base, length, MADV_PAGEOUT) == 0;
}

WAY(page_out)
{
    return madvise(base, length, MADV_PAGEOUT) == 0;
}

/* Before Linux 6.13 this takes only advice that keeps the bytes. */
WAY(discard_by_pidfd)
{
    const int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    const struct iovec range = {base, length};
    const bool is_done = syscall(SYS_process_madvise, self, &range, 1L, MADV_DONTNEED, 0) > 0 ||
                         syscall(SYS_process_madvise, self, &range, 1L, MADV_PAGEOUT, 0) > 0;

    close(self);
    return is_done;
}

WAY(discard_by_ring)
{
    return pins_advise(base, length, MADV_DONTNEED);
}

/* Before Linux 6.13 there are no guard regions. */
WAY(guard)
{
    if (madvise(base, length, GUARD_INSTALL) != 0)
        return errno == EINVAL;
    return madvise(base, length, GUARD_REMOVE) == 0;
}

/* The kernel may decline. Where it does not, it fills the gaps of a huge page with no fault. */
WAY(collapse)
{
    (void)length;
    madvise(base - (uintptr_t)base % HUGE_PAGE, HUGE_PAGE, COLLAPSE);
    return true;
}

WAY(guard_and_collapse)
{
    return guard(base, length, spare) && collapse(base, length, spare);
}

static bool attach_and_detach(char *base, size_t length)
{
    const int segment = shmget(IPC_PRIVATE, length, 0600);
    const bool is_attached = shmat(segment, base, SHM_REMAP) == base;

    shmctl(segment, IPC_RMID, NULL);
    return is_attached && shmdt(base) == 0;
}

WAY(attach_over)
{
    return attach_and_detach(base, length) && ways_map_at(base, length, MAP_FIXED_NOREPLACE);
}

WAY(attach_and_move_in)
{
    return attach_and_detach(base, length) && move_in(base, length, spare);
}

WAY(protect_for_a_while)
{
    return mprotect(base, length, PROT_NONE) == 0 &&
           mprotect(base, length, PROT_READ | PROT_WRITE) == 0;
}

/* The parent writes while the child lives, which would copy a page that they shared. */
WAY(copy_on_write)
{
    const pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L);

    if (child == 0) {
        alarm(60);
        pause();
        _exit(0);
    }
    pins_fill(base, length);
    return child > 0 && kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child;
}

WAY(wipe_on_fork)
{
    return madvise(base, length, MADV_WIPEONFORK) == 0 && copy_on_write(base, length, spare) &&
           madvise(base, length, MADV_KEEPONFORK) == 0;
}
/* NOLINTEND(readability-non-const-parameter) */

const struct way ways[] = {
    {"munmap", unmap, false},
    {"MAP_FIXED", map_over, false},
    {"mremap onto it", move_in, false},
    {"mremap away", move_out, false},
    {"MREMAP_DONTUNMAP", move_pages_out, false},
    {"mremap in place", shrink_and_grow, false},
    {"MADV_DONTNEED", discard, false},
    {"MADV_DONTNEED_LOCKED", discard_locked, false},
    {"MADV_FREE", free_lazily, false},
    {"MADV_PAGEOUT", page_out, false},
    {"MADV_COLLAPSE", collapse, false},
    {"process_madvise", discard_by_pidfd, false},
    {"io_uring's madvise", discard_by_ring, false},
    {"a guard region", guard, true},
    {"a guard region, then MADV_COLLAPSE", guard_and_collapse, true},
    {"SHM_REMAP", attach_over, false},
    {"SHM_REMAP, then mremap", attach_and_move_in, false},
    {"mprotect", protect_for_a_while, false},
    {"fork", copy_on_write, false},
    {"MADV_WIPEONFORK", wipe_on_fork, false},
};

const size_t way_count = COUNT_OF(ways);
