#include "wait/poll.h"

#include "base/compiler.h"
#include "base/fd_map.h"
#include "base/os/pointer.h"
#include "socket/core/table.h"
#include "wait/query.h"

/* The kernel refuses more than RLIMIT_NOFILE, which is not worth a call to find out for so few. */
#define SURELY_ALLOWED 64

struct poll_query {
    struct query query;
    struct pollfd *fds;
    nfds_t count;
};

static bool is_allowed(nfds_t count)
{
    struct rlimit limit;

    return sys_getrlimit(RLIMIT_NOFILE, &limit) != 0 || count <= limit.rlim_cur;
}

bool wait_concerns_poll(const struct pollfd *fds, nfds_t count)
{
    if (table_end() == 0 || pointer_is_null(fds) || count > FD_LIMIT)
        return false;
    for (nfds_t i = 0; i < count; i++)
        if (query_concerns(fds[i].fd))
            return count <= SURELY_ALLOWED || is_allowed(count);
    return false;
}

static void ask(const struct query *query, struct pollfd *questions)
{
    const struct poll_query *call = CONTAINER_OF(query, const struct poll_query, query);
    size_t asked = 0;

    for (nfds_t i = 0; i < call->count && asked < query->count; i++) {
        call->fds[i].revents = 0;
        if (call->fds[i].fd >= 0)
            questions[asked++] = call->fds[i];
    }
    /* Another thread may have changed the array since it was counted. */
    while (asked < query->count)
        questions[asked++] = (struct pollfd){.fd = -1};
}

static int answer(const struct query *query, const struct pollfd *answers)
{
    const struct poll_query *call = CONTAINER_OF(query, const struct poll_query, query);
    size_t taken = 0;
    int ready = 0;

    for (nfds_t i = 0; i < call->count; i++) {
        call->fds[i].revents = 0;
        if (call->fds[i].fd >= 0 && taken < query->count)
            call->fds[i].revents = answers[taken++].revents;
        ready += call->fds[i].revents != 0;
    }
    return ready;
}

int wait_poll(struct pollfd *fds, nfds_t count, uint64_t deadline, const sigset_t *mask)
{
    struct poll_query call = {
        {.deadline = deadline, .mask = mask, .ask = ask, .answer = answer}, fds, count};

    for (nfds_t i = 0; i < count; i++)
        call.query.count += fds[i].fd >= 0;
    return query_run(&call.query);
}
