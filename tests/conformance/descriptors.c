/* Copies of a descriptor, and every way in which one goes. */
#include "tests/conformance/conformance.h"

static int by_dup(int fd)
{
    return dup(fd);
}

static int by_dup2(int fd)
{
    return dup2(fd, 100);
}

static int by_dup3(int fd)
{
    return dup3(fd, 101, O_CLOEXEC);
}

static int by_fcntl(int fd)
{
    return fcntl(fd, F_DUPFD, 200);
}

static int by_fcntl64(int fd)
{
    return fcntl64(fd, F_DUPFD_CLOEXEC, 300);
}

static int by_syscall(int fd)
{
    return (int)syscall(SYS_dup3, fd, 102, 0);
}

static const struct {
    const char *name;
    int (*copy)(int fd);
} copiers[] = {
    {"dup", by_dup},         {"dup2", by_dup2},       {"dup3", by_dup3}, {"fcntl", by_fcntl},
    {"fcntl64", by_fcntl64}, {"syscall", by_syscall}, {NULL, NULL},
};

CASE(every_copy_outlives_the_original, 0)
{
    const struct pair p = warm_pair();

    EACH (copier, copiers) {
        const int original = p.near->fd;

        deliver(p.far, 20);
        get(p.near, 10);
        p.near->fd = MUST(copier->copy(original));
        MUST(close(original));
        FAILS(write(original, "x", 1), EBADF);
        exchange(p);
    }
    EQUAL(dup2(p.near->fd, p.near->fd), p.near->fd);
    FAILS(dup2(-1, p.near->fd), EBADF);
    FAILS(dup3(p.near->fd, p.near->fd, 0), EINVAL);
    exchange(p);
    close_end(p.near);
    get_eof(p.far);
}

/* A close that went unnoticed would send this file's bytes to the peer. */
static void expect_gone(struct pair p)
{
    const int file = MUST(memfd_create("reused", 0));
    const int reused = file == p.near->fd ? file : MUST(fcntl(file, F_DUPFD, p.near->fd));
    char back[4];

    EQUAL(reused, p.near->fd);
    EQUAL(write(reused, "file", 4), 4);
    EQUAL(pread(file, back, 4, 0), 4);
    get_eof(p.far);
}

static struct pair about_to_close(void)
{
    const struct pair p = warm_pair();

    put(p.near, 1000);
    settle(p.near);
    return p;
}

CASE(close_by_syscall, 0)
{
    const struct pair p = about_to_close();

    MUST(syscall(SYS_close, p.near->fd));
    expect_gone(p);
}

CASE(close_by_range, 0)
{
    struct pair p = about_to_close();

    MUST(close_range(p.near->fd, p.near->fd, CLOSE_RANGE_CLOEXEC));
    put(p.near, 10);
    MUST(close_range(p.near->fd, p.near->fd, 0));
    expect_gone(p);
    p = about_to_close();
    MUST(syscall(SYS_close_range, p.near->fd, p.near->fd, 0));
    expect_gone(p);
}

CASE(close_by_dup2, 0)
{
    const struct pair p = about_to_close();
    const int file = MUST(memfd_create("reused", 0));

    MUST(dup2(file, p.near->fd));
    EQUAL(write(p.near->fd, "file", 4), 4);
    EQUAL(lseek(file, 0, SEEK_END), 4);
    get_eof(p.far);
}

CASE(dup2_of_one_connection_over_another, 0)
{
    const struct pair replaced = about_to_close();
    const struct pair kept = warm_pair();

    kept.near->fd = MUST(dup2(kept.near->fd, replaced.near->fd));
    exchange(kept);
    get_eof(replaced.far);
}

static int highest_of(struct pair p)
{
    return p.near->fd > p.far->fd ? p.near->fd : p.far->fd;
}

CASE(closing_all_others_spares_the_link, 0)
{
    const struct pair p = warm_pair();
    const int next = highest_of(p) + 1;
    const int other = MUST(fcntl(STDIN_FILENO, F_DUPFD, UNUSED_FD));

    MUST(close_range(next, ~0U, 0));
    FAILS(fcntl(other, F_GETFD), EBADF);
    closefrom(next);
    MUST(syscall(SYS_close_range, next, INT32_MAX, 0));
    for (int fd = next; fd < (int)min_size(getdtablesize(), 65536); fd++)
        close(fd);

    struct call *reader = blocked_call(read_once, p.near, 1);

    put(p.far, 1);
    EQUAL(join_call(reader), 1);
    warm_pair();
}

CASE(closefrom_ends_connections, 0)
{
    const struct pair p = about_to_close();

    MUST(dup2(p.near->fd, 60));
    MUST(close(p.near->fd));
    closefrom(60);
    expect_gone(p);
}

CASE(descriptors_are_numbered_as_ever, 0)
{
    const int before = MUST(dup(STDIN_FILENO));

    MUST(close(before));

    const struct pair p = warm_pair();

    /* The listener had that number. */
    EQUAL(dup(STDIN_FILENO), before);
    EQUAL(dup(STDIN_FILENO), highest_of(p) + 1);
}
