#include "zcopy/mapping.h"

#include "base/sys.h"

#define MOST_NEIGHBOURS 64
#define WIDEST ((uintptr_t)4 << 30)

/* struct procmap_query, which the headers of older systems lack. */
struct query {
    uint64_t size;
    uint64_t request;
    uint64_t address;
    uint64_t start;
    uint64_t end;
    uint64_t flags;
    uint64_t page_size;
    uint64_t offset;
    uint64_t inode;
    uint32_t major;
    uint32_t minor;
    uint64_t names[3];
};

#define QUERY _IOWR('f', 17, struct query)
#define QUERY_WRITABLE 0x02
#define QUERY_SHARED 0x08
#define QUERY_OR_NEXT 0x10

int mapping_open(void)
{
    /* Not /proc/self, which shows nothing once the main thread has exited. */
    return sys_open("/proc/thread-self/maps", O_RDONLY, 0);
}

bool mapping_find(int maps, uintptr_t address, struct mapping *found)
{
    struct query query = {.size = sizeof query, .request = QUERY_OR_NEXT, .address = address};

    if (sys_ioctl(maps, QUERY, &query) != 0)
        return false;

    const bool has_file = query.inode || query.major || query.minor;

    *found = (struct mapping){
        .span = {query.start, query.end},
        .is_private_anonymous = !has_file && !(query.flags & QUERY_SHARED),
        .is_writable = query.flags & QUERY_WRITABLE,
    };
    return true;
}

static bool is_anonymous_at(int maps, uintptr_t address, struct mapping *found)
{
    return mapping_find(maps, address, found) && found->span.start <= address &&
           found->is_private_anonymous;
}

bool mapping_widen(int maps, struct span *span)
{
    struct mapping next;
    unsigned count = 0;

    for (; count < MOST_NEIGHBOURS && is_anonymous_at(maps, span->start - 1, &next); count++)
        span->start = next.span.start;
    for (; count < MOST_NEIGHBOURS && is_anonymous_at(maps, span->end, &next); count++)
        span->end = next.span.end;
    return count < MOST_NEIGHBOURS && span_length(*span) <= WIDEST;
}

void mapping_each(int maps, struct span span, void (*visit)(struct span whole))
{
    struct mapping next;

    /* One that starts at the very end may be what another thread has just grown the last by. */
    for (uintptr_t at = span.start;
         at <= span.end && mapping_find(maps, at, &next) && next.span.start <= span.end;
         at = next.span.end)
        if (next.is_private_anonymous)
            visit(next.span);
}
