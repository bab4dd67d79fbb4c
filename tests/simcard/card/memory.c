/* Protection domains, memory regions and the limit on pinned memory. */
#include "tests/simcard/card/card.h"

#include <stdlib.h>
#include <sys/mman.h>

#undef ibv_reg_mr

#define KEY_SLOTS 16384
#define FIRST_KEY 0x1000
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

struct domain {
    struct ibv_pd ibv;
    int users;
};

struct region {
    struct ibv_mr ibv;
    struct list_node node;
    unsigned access;
    size_t pinned;
};

static struct region *by_key[KEY_SLOTS];
static struct list regions;

bool memory_pin(size_t bytes)
{
    if (bytes > card.settings.max_pinned - card.counters.pinned)
        return false;
    card.counters.pinned += bytes;
    if (card.counters.most_pinned < card.counters.pinned)
        card.counters.most_pinned = card.counters.pinned;
    return true;
}

void memory_unpin(size_t bytes)
{
    card.counters.pinned -= bytes;
}

void domain_count_user(struct ibv_pd *pd, int change)
{
    CONTAINER_OF(pd, struct domain, ibv)->users += change;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    INSIDE_CARD;

    if (device_is_removed(context))
        return refuse(EIO);

    struct domain *const domain = allocate(sizeof *domain);

    domain->ibv.context = context;
    card.counters.domains++;
    return &domain->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    INSIDE_CARD;
    struct domain *const domain = CONTAINER_OF(pd, struct domain, ibv);
    const int result = device_is_removed(pd->context) ? EIO : 0;

    REQUIRE(domain->users == 0, "a protection domain was freed under %d users", domain->users);
    card.counters.domains--;
    free(domain);
    return result;
}

/* No key is ever given twice, so a stale one always fails. */
static uint32_t new_key(void)
{
    static uint32_t next = FIRST_KEY;

    REQUIRE(regions.length < KEY_SLOTS, "too many memory regions");
    while (by_key[next % KEY_SLOTS])
        next++;
    return next++;
}

static bool can_fault_in(uintptr_t first_page, size_t length, int access)
{
    const int advice = access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    return madvise((void *)first_page, length, advice) == 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *base, size_t length, int access)
{
    const uintptr_t first_page = (uintptr_t)base / PAGE * PAGE;
    const size_t pinned = ((uintptr_t)base + length + PAGE - 1) / PAGE * PAGE - first_page;

    REQUIRE(length > 0, "an empty memory region");
    REQUIRE(!(access & IBV_ACCESS_REMOTE_WRITE) || (access & IBV_ACCESS_LOCAL_WRITE),
            "REMOTE_WRITE needs LOCAL_WRITE");
    if (!can_fault_in(first_page, pinned, access))
        return refuse(EFAULT);

    INSIDE_CARD;

    if (device_is_removed(pd->context))
        return refuse(EIO);
    if (!memory_pin(pinned))
        return refuse(ENOMEM);

    struct region *const region = allocate(sizeof *region);
    const uint32_t key = new_key();

    region->ibv = (struct ibv_mr){
        .context = pd->context, .pd = pd, .addr = base, .length = length, .lkey = key, .rkey = key};
    region->access = (unsigned)access;
    region->pinned = pinned;
    by_key[key % KEY_SLOTS] = region;
    list_append(&regions, &region->node);
    domain_count_user(pd, 1);
    card.counters.registrations++;
    card.counters.regions++;
    return &region->ibv;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    INSIDE_CARD;
    struct region *const region = CONTAINER_OF(mr, struct region, ibv);
    const int result = device_is_removed(mr->context) ? EIO : 0;

    by_key[mr->lkey % KEY_SLOTS] = NULL;
    list_remove(&regions, &region->node);
    domain_count_user(mr->pd, -1);
    memory_unpin(region->pinned);
    card.counters.regions--;
    free(region);
    return result;
}

bool memory_allows(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length,
                   unsigned access)
{
    const struct region *const region = by_key[key % KEY_SLOTS];

    if (!region || region->ibv.lkey != key || region->ibv.pd != pd)
        return false;

    const uint64_t offset = address - (uintptr_t)region->ibv.addr;

    return (region->access & access) == access && offset <= region->ibv.length &&
           length <= region->ibv.length - offset;
}

bool simcard_reaches(uint32_t queue_pair, uint32_t key, uint64_t address, size_t length, bool write)
{
    INSIDE_CARD;
    const struct queue_pair *const qp = queue_pair_find(queue_pair);
    const unsigned access = write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;

    return qp && (qp->access & access) && memory_allows(qp->ibv.pd, key, address, length, access);
}

size_t simcard_exposed(const void *base, size_t length)
{
    INSIDE_CARD;
    size_t exposed = 0;

    LIST_EACH (node, &regions) {
        const struct region *const region = CONTAINER_OF(node, struct region, node);
        const uintptr_t start = (uintptr_t)region->ibv.addr;
        const uintptr_t from = MAX(start, (uintptr_t)base);
        const uintptr_t to = MIN(start + region->ibv.length, (uintptr_t)base + length);

        if ((region->access & REMOTE_ACCESS) && from < to)
            exposed += to - from;
    }
    return exposed;
}
