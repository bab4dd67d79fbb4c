#include "base/compiler.h"
#include "base/os/own_fd.h"
#include "base/os/pointer.h"
#include "socket/call/descriptors.h"
#include "socket/core/table.h"
#include "wait/poll.h"
#include "wait/query.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

/* The FD_ macros refuse descriptors past FD_SETSIZE, which programs with larger sets do pass. */
#define WORD_BITS ((int)(sizeof(unsigned long) * CHAR_BIT))

struct select_query {
    struct query query;
    const struct select_sets *sets;
};

static unsigned long word_of(const fd_set *set, int fd)
{
    return set ? ((const unsigned long *)set)[fd / WORD_BITS] >> (fd % WORD_BITS) : 0;
}

/* The lowest descriptor from `fd` up that any set names, or `end`. */
static int next_named(const struct select_sets *sets, int fd)
{
    for (; fd < sets->end; fd = (fd / WORD_BITS + 1) * WORD_BITS) {
        const unsigned long named = word_of(sets->readable, fd) | word_of(sets->writable, fd) |
                                    word_of(sets->exceptional, fd);

        if (named)
            return fd + __builtin_ctzl(named);
    }
    return sets->end;
}

static bool program_has_high_descriptors(void)
{
    const int saved_errno = errno;
    const bool has_first = !own_fd_is(FD_SETSIZE) && sys_fcntl(FD_SETSIZE, F_GETFD, 0) >= 0;

    errno = saved_errno;
    return has_first || descriptors_highest_seen() >= FD_SETSIZE;
}

bool wait_concerns_select(struct select_sets *sets)
{
    if (table_end() == 0 || pointer_is_stray(sets->readable) || pointer_is_stray(sets->writable) ||
        pointer_is_stray(sets->exceptional))
        return false;
    /*
     * Some programs pass getdtablesize() with ordinary sets. The kernel forgives that by stopping
     * at the end of its table, which the library's own high descriptors have made longer.
     */
    if (sets->end > FD_SETSIZE && sets->end >= getdtablesize() && !program_has_high_descriptors())
        sets->end = FD_SETSIZE;
    for (int fd = next_named(sets, 0); fd < sets->end; fd = next_named(sets, fd + 1))
        if (query_concerns(fd))
            return true;
    return false;
}

static void ask(const struct query *query, struct pollfd *questions)
{
    const struct select_sets *sets = CONTAINER_OF(query, const struct select_query, query)->sets;
    int fd = -1;

    for (size_t i = 0; i < query->count; i++) {
        fd = next_named(sets, fd + 1);
        questions[i] = (struct pollfd){.fd = fd < sets->end ? fd : -1};
        if (fd < sets->end)
            questions[i].events = (short)((word_of(sets->readable, fd) & 1 ? POLLIN : 0) |
                                          (word_of(sets->writable, fd) & 1 ? POLLOUT : 0) |
                                          (word_of(sets->exceptional, fd) & 1 ? POLLPRI : 0));
    }
}

static int fill(const struct query *query, const struct pollfd *answers, fd_set *set, int asked,
                int satisfying)
{
    const int end = CONTAINER_OF(query, const struct select_query, query)->sets->end;
    unsigned long *words = (unsigned long *)set;
    int count = 0;

    if (!set)
        return 0;
    memset(words, 0, (size_t)((end + WORD_BITS - 1) / WORD_BITS) * sizeof *words);
    for (size_t i = 0; i < query->count; i++) {
        if ((answers[i].events & asked) && (answers[i].revents & satisfying)) {
            words[answers[i].fd / WORD_BITS] |= 1UL << (answers[i].fd % WORD_BITS);
            count++;
        }
    }
    return count;
}

static int answer(const struct query *query, const struct pollfd *answers)
{
    const struct select_sets *sets = CONTAINER_OF(query, const struct select_query, query)->sets;

    for (size_t i = 0; i < query->count; i++)
        if (answers[i].revents & POLLNVAL)
            return -EBADF;
    return fill(query, answers, sets->readable, POLLIN, SELECT_READABLE) +
           fill(query, answers, sets->writable, POLLOUT, SELECT_WRITABLE) +
           fill(query, answers, sets->exceptional, POLLPRI, POLLPRI);
}

int wait_select(const struct select_sets *sets, uint64_t deadline, const sigset_t *mask)
{
    struct select_query call = {
        {.deadline = deadline, .mask = mask, .is_select = true, .ask = ask, .answer = answer},
        sets};

    for (int fd = next_named(sets, 0); fd < sets->end; fd = next_named(sets, fd + 1))
        call.query.count++;
    return query_run(&call.query);
}
