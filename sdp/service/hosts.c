#include "sdp/service/hosts.h"

#include "base/clock.h"

#include <stdlib.h>

#define REMEMBERED 256

#define FIRST_PAUSE (4 * MILLISECOND)
#define SILENT_MISSES 11
#define MISSES_COUNT_FOR (60 * SECOND)
#define ANSWER_COUNTS_FOR (30 * SECOND)

/* The longest pauses: where Shunt is expected, for an untried connection, and for a long shot. */
#define HOPEFUL_PAUSE (400 * MILLISECOND)
#define SILENT_PAUSE (3 * SECOND)
#define RETRY_PAUSE (4 * SECOND)

static struct list hosts; /* by their last use */

static struct host *host_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct host, node);
}

static void forget_beyond(size_t count)
{
    LIST_EACH (node, &hosts) {
        if (hosts.length <= count)
            return;
        if (host_at(node)->users == 0) {
            list_remove(&hosts, node);
            free(host_at(node));
        }
    }
}

struct host *hosts_take(const union endpoint *address)
{
    struct list_node *node = hosts.last;

    while (node && !endpoint_same_address(&host_at(node)->address, address))
        node = node->previous;

    struct host *const host = node ? host_at(node) : calloc(1, sizeof *host);

    if (!host)
        return NULL;
    host->address = *address;
    host->users++;
    list_remove(&hosts, &host->node);
    list_append(&hosts, &host->node);
    return host;
}

void hosts_give(struct host *host)
{
    host->users--;
    forget_beyond(REMEMBERED);
}

void hosts_note_miss(struct host *host, uint64_t now)
{
    host->misses = now - host->missed_at < MISSES_COUNT_FOR ? host->misses + 1 : 1;
    host->missed_at = now;
}

uint64_t hosts_next_call(const struct host *host, const struct handshake_request *request)
{
    const bool is_hopeful =
        request->is_expected ||
        (host->answered_at && host->missed_at < host->answered_at + ANSWER_COUNTS_FOR);
    const uint64_t most = request->is_brief ? RETRY_PAUSE
                          : is_hopeful      ? HOPEFUL_PAUSE
                                            : SILENT_PAUSE;

    if (host->misses == 0)
        return 0;
    return host->missed_at +
           clock_earlier(FIRST_PAUSE << (min_size(host->misses, SILENT_MISSES) - 1), most);
}

bool hosts_is_silent(const struct host *host)
{
    return host->misses >= SILENT_MISSES;
}

void hosts_forget(void)
{
    forget_beyond(0);
}

/* The parent's service thread may have been inside malloc(). */
void hosts_after_fork(void)
{
    hosts = (struct list){0};
}
