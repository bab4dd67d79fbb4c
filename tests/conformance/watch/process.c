/*
 * The watch on cached memory, under calls that concern the whole process. It needs RDMA and
 * Linux 6.11, so these are a program of their own.
 */
#include "tests/conformance/conformance.h"

#include <dirent.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>

#define ZERO_COPY "SHUNT_ZCOPY_THRESHOLD=65536"
#define SIZE (256 * KIB)

static char *source;
static char *sink;

/* The descriptor of the watch's userfaultfd, or -1. */
static int find_watch(void)
{
    DIR *folder = opendir("/proc/thread-self/fd");
    int found = -1;

    CHECK(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";

        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
            strstr(target, "[userfaultfd]"))
            found = (int)strtol(entry->d_name, NULL, 10);
    }
    closedir(folder);
    return found;
}

static bool is_watched(const char *buffer)
{
    FILE *const smaps = fopen("/proc/self/smaps", "r");
    char line[512];
    bool is_buffer = false;

    CHECK(smaps);
    while (fgets(line, sizeof line, smaps) && !(is_buffer && strstr(line, "VmFlags:"))) {
        char *rest;
        const uintptr_t start = strtoul(line, &rest, 16);

        is_buffer |= *rest == '-' && start <= (uintptr_t)buffer &&
                     (uintptr_t)buffer < strtoul(rest + 1, NULL, 16);
    }
    MUST(fclose(smaps));
    return strstr(line, " uw");
}

/* Past Shunt, which then has only the kernel's word for it. */
static void replace_pages(char *buffer)
{
    __typeof__(&mmap) plain_mmap = libc_function("mmap");

    CHECK(plain_mmap(buffer, SIZE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) == buffer);
}

/* Between shared pages, so that the watch takes in nothing else that could end it. */
static char *map_apart(void)
{
    char *around = mmap(NULL, 3 * SIZE, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    CHECK(around != MAP_FAILED);
    replace_pages(around + SIZE);
    return around + SIZE;
}

static ssize_t read_into_sink(struct end *end, size_t size)
{
    return took(end, sink, recv(end->fd, sink, size, MSG_WAITALL));
}

/* Soft-iWARP has no memory windows, so it caches only the source of an RDMA Write. */
static void move_buffer(struct pair p)
{
    const int flags = getenv("WATCH_WRITES") ? MSG_DONTWAIT : 0;
    struct call *reader = (flags ? blocked_call : start_call)(read_into_sink, p.far, SIZE);

    for (size_t left = SIZE; left > 0;) {
        EQUAL(poll(&(struct pollfd){p.near->fd, POLLOUT, 0}, 1, -1), 1);
        next_bytes(p.near, source, left);

        const ssize_t count = gave(p.near, send(p.near->fd, source, left, flags));

        CHECK(flags ? count > 0 || errno == EAGAIN : count == SIZE);
        left -= count > 0 ? count : 0;
    }
    EQUAL(join_call(reader), SIZE);
}

static int move_until_watched(struct pair p)
{
    const uint64_t before = record_of(p.far).received[PATH_ZCOPY];
    int watch = -1;

    AWAIT((move_buffer(p),
           record_of(p.far).received[PATH_ZCOPY] > before && (watch = find_watch()) >= 0));
    return watch;
}

static struct pair watched_pair(void)
{
    const struct pair p = warm_pair();

    source = map_apart();
    sink = map_apart();
    move_until_watched(p);
    return p;
}

static void move_through_new_pages(struct pair p)
{
    replace_pages(source);
    replace_pages(sink);
    move_buffer(p);
}

static void expect_watch_ended(struct pair p, enum reason reason)
{
    EQUAL(find_watch(), -1);
    move_through_new_pages(p);
    expect_hand_back(p.near, reason);
}

CASE_WITH(ends_before_a_change_of_user, 0, ZERO_COPY)
{
    const struct pair p = watched_pair();

    MUST(setresuid(getuid(), getuid(), getuid()));
    expect_watch_ended(p, REASON_SANDBOX);
}

CASE_WITH(ends_before_unshare, 0, ZERO_COPY)
{
    const struct pair p = watched_pair();

    MUST(unshare(CLONE_FILES));
    expect_watch_ended(p, REASON_SANDBOX);
}

CASE_WITH(ends_before_a_filter, 0, ZERO_COPY)
{
    static struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    const struct pair p = watched_pair();

    settle(p.near);
    settle(p.far);
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                 &(struct sock_fprog){COUNT_OF(rules), rules}));
    EQUAL(find_watch(), -1);
    move_through_new_pages(p);
}

CASE_WITH(gives_its_number_up_to_dup2, 0, ZERO_COPY)
{
    const struct pair p = watched_pair();
    const int watch = move_until_watched(p);

    settle(p.near);
    settle(p.far);
    EQUAL(dup2(STDERR_FILENO, watch), watch);
    EQUAL(find_watch(), -1);
    move_through_new_pages(p);
    MUST(close(watch));
}

CASE_WITH(outlasts_a_close_of_its_descriptors, 0, ZERO_COPY)
{
    const struct pair p = watched_pair();
    const int watch = move_until_watched(p);

    EQUAL(close(watch), -1);
    closefrom(watch);
    move_through_new_pages(p);
    move_until_watched(p);
}

CASE_WITH(is_not_inherited, 0, ZERO_COPY)
{
    const struct pair p = watched_pair();
    const pid_t child = MUST(fork());
    int status;

    if (child == 0) {
        replace_pages(source);
        _exit(find_watch() >= 0);
    }
    MUST(waitpid(child, &status, 0));
    EQUAL(status, 0);
    move_buffer(p);
    move_through_new_pages(p);
    move_until_watched(p);
}

#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static void *map_by_libc(char *at)
{
    return mmap(at, SIZE, PROT_READ | PROT_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0);
}

static void *map_populated(char *at)
{
    return mmap64(at, SIZE, PROT_READ | PROT_WRITE, PRIVATE | MAP_POPULATE, -1, 0);
}

static void *map_by_syscall(char *at)
{
    return syscall(SYS_mmap, at, SIZE, PROT_READ | PROT_WRITE, PRIVATE, -1, 0) == (long)at ? at
                                                                                           : NULL;
}

/* Far below the addresses that the kernel hands out, so that nothing else takes the place. */
CASE_WITH(lets_a_later_neighbour_merge, 0, ZERO_COPY)
{
    static void *(*const ways[])(char *at) = {map_by_libc, map_populated, map_by_syscall};
    const struct pair p = watched_pair();

    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        source = map_by_libc((char *)((i + 1) << 36));
        CHECK(source != MAP_FAILED);
        AWAIT((move_buffer(p), is_watched(source)));
        CHECK(ways[i](source + SIZE) == source + SIZE);
        memset(source + SIZE, 1, SIZE);
        CHECK(mremap(source, 2 * SIZE, 3 * SIZE, MREMAP_MAYMOVE) != MAP_FAILED);
    }
}

CASE_WITH(lets_the_heap_grow_as_one, 0, ZERO_COPY)
{
    const struct pair p = watched_pair();
    const uintptr_t page = (uintptr_t)getpagesize();

    /* So that malloc() has room, and leaves the end of the heap alone. */
    CHECK(mallopt(M_TRIM_THRESHOLD, INT_MAX) && mallopt(M_MMAP_THRESHOLD, 8 * MIB));
    free(source = malloc(4 * MIB));
    sbrk((intptr_t)(page - (uintptr_t)sbrk(0) % page));
    source = sbrk(SIZE);
    AWAIT((move_buffer(p), is_watched(source)));
    CHECK(sbrk(SIZE) == source + SIZE);
    memset(source + SIZE, 1, SIZE);
    CHECK(mremap(source, 2 * SIZE, 3 * SIZE, 0) == source);
}

CASE_WITH(ends_once_nothing_is_cached, 0, ZERO_COPY)
{
    const struct pair p = watched_pair();

    AWAIT(find_watch() < 0);
    move_through_new_pages(p);
    move_until_watched(p);
}
