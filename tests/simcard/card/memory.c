/* Protection domains, memory regions and the limit on pinned memory. */
#include "tests/simcard/card/card.h"

#include <stdlib.h>
#include <sys/mman.h>

#undef ibv_reg_mr

/* UCX's model of a card. */
#define REGISTRATION_TIME (16 * MICROSECOND)
#define REGISTRATION_PICOSECONDS_PER_BYTE 60

struct domain {
    struct ibv_pd ibv;
    int users;
};

struct region {
    struct ibv_mr ibv;
    struct grant grant;
    size_t pinned;
};

static struct table by_key;
static struct list grants;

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

void grant_add(struct grant *grant, struct ibv_pd *pd)
{
    grant->pd = pd;
    grant->key = table_add(&by_key, grant) << KEY_TAG_BITS;
    list_append(&grants, &grant->node);
    domain_count_user(pd, 1);
}

void grant_remove(struct grant *grant)
{
    table_remove(&by_key, grant->key >> KEY_TAG_BITS);
    list_remove(&grants, &grant->node);
    domain_count_user(grant->pd, -1);
}

struct grant *grant_find(uint32_t key)
{
    struct grant *const grant = table_find(&by_key, key >> KEY_TAG_BITS);

    return grant && grant->key == key ? grant : NULL;
}

static bool grant_covers(const struct grant *grant, const struct ibv_pd *pd, uint64_t address,
                         size_t length, unsigned access)
{
    const uint64_t offset = address - grant->address;

    REQUIRE(!grant->region || !grant->region->is_stale,
            "a region was used after its pages had been replaced");
    return grant->pd == pd && (grant->access & access) == access && offset <= grant->length &&
           length <= grant->length - offset;
}

static bool is_relaxed(const struct grant *region)
{
    return region && (region->access & IBV_ACCESS_RELAXED_ORDERING);
}

static bool can_fault_in(uintptr_t first_page, size_t length, int access)
{
    const bool writes = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    const int advice = writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    return madvise((void *)first_page, length, advice) == 0;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, void *base, size_t length, unsigned access,
                                 size_t pinned)
{
    INSIDE_CARD;

    if (device_is_removed(pd->context))
        return refuse(EIO);
    if (!memory_pin(pinned))
        return refuse(ENOMEM);

    struct region *const region = allocate(sizeof *region);
    struct grant *const grant = &region->grant;

    *grant = (struct grant){
        .access = access, .address = (uintptr_t)base, .length = length, .region = grant};
    grant_add(grant, pd);
    region->ibv = (struct ibv_mr){.context = pd->context,
                                  .pd = pd,
                                  .addr = base,
                                  .length = length,
                                  .lkey = grant->key,
                                  .rkey = grant->key};
    region->pinned = pinned;
    grant->serial = ++card.counters.registrations;
    card.counters.relaxed_registrations += is_relaxed(grant);
    card.counters.regions++;
    return &region->ibv;
}

/* The processor time that the calling thread will have used once it has registered; or 0. */
static uint64_t registration_end(size_t length)
{
    INSIDE_CARD;

    if (!card.settings.registration_cost)
        return 0;
    return processor_time() + REGISTRATION_TIME + length * REGISTRATION_PICOSECONDS_PER_BYTE / 1000;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *base, size_t length, int access)
{
    const uintptr_t first_page = (uintptr_t)base / PAGE * PAGE;
    const size_t pinned = ((uintptr_t)base + length + PAGE - 1) / PAGE * PAGE - first_page;
    const uint64_t end = registration_end(length);

    REQUIRE(length > 0, "an empty memory region");
    REQUIRE(!(access & IBV_ACCESS_REMOTE_WRITE) || (access & IBV_ACCESS_LOCAL_WRITE),
            "REMOTE_WRITE needs LOCAL_WRITE");
    if (!can_fault_in(first_page, pinned, access))
        return refuse(EFAULT);
    while (end > 0 && processor_time() < end)
        continue;
    return add_region(pd, base, length, (unsigned)access, pinned);
}

/* What the macro ibv_reg_mr() calls for optional flags, such as relaxed ordering. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *base, size_t length, uint64_t iova,
                                unsigned access)
{
    REQUIRE(iova == (uintptr_t)base, "a region at another address than its own is not simulated");
    return ibv_reg_mr(pd, base, length, (int)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    INSIDE_CARD;
    struct region *const region = CONTAINER_OF(mr, struct region, ibv);
    const int result = device_is_removed(mr->context) ? EIO : 0;

    REQUIRE(region->grant.windows == 0, "a region was deregistered under a bound window");
    grant_remove(&region->grant);
    memory_unpin(region->pinned);
    card.counters.regions--;
    free(region);
    return result;
}

bool memory_allows(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length,
                   unsigned access)
{
    const struct grant *const grant = grant_find(key);

    return grant && grant_is_region(grant) && grant_covers(grant, pd, address, length, access);
}

static const struct grant *region_under(uint32_t key)
{
    const struct grant *const grant = grant_find(key);

    return grant ? grant->region : NULL;
}

bool memory_reorders(const struct ibv_sge *first, const struct ibv_sge *second)
{
    const struct grant *const one = region_under(first->lkey);
    const struct grant *const other = region_under(second->lkey);
    const bool overlap =
        first->addr < second->addr + second->length && second->addr < first->addr + first->length;

    return first->length > 0 && second->length > 0 && (is_relaxed(one) || is_relaxed(other)) &&
           (one == other || overlap);
}

bool simcard_reaches(uint32_t queue_pair, uint32_t key, uint64_t address, size_t length, bool write)
{
    INSIDE_CARD;
    const struct queue_pair *const qp = queue_pair_find(queue_pair);
    const unsigned access = write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
    const struct grant *const grant = grant_find(key);

    return qp && (qp->access & access) && grant &&
           (grant_is_region(grant) || grant->queue_pair == qp) &&
           grant_covers(grant, qp->ibv.pd, address, length, access);
}

static size_t overlap_of(const struct grant *grant, const void *base, size_t length)
{
    const uint64_t from = MAX(grant->address, (uintptr_t)base);
    const uint64_t to = MIN(grant->address + grant->length, (uintptr_t)base + length);

    return from < to ? to - from : 0;
}

size_t simcard_exposed(const void *base, size_t length)
{
    INSIDE_CARD;
    size_t exposed = 0;

    LIST_EACH (node, &grants) {
        const struct grant *const grant = CONTAINER_OF(node, struct grant, node);

        if (grant->access & REMOTE_ACCESS)
            exposed += overlap_of(grant, base, length);
    }
    return exposed;
}

struct simcard_pins simcard_pins_in(const void *base, size_t length)
{
    INSIDE_CARD;
    struct simcard_pins pins = {0};

    LIST_EACH (node, &grants) {
        const struct grant *const grant = CONTAINER_OF(node, struct grant, node);
        const size_t bytes = grant_is_region(grant) ? overlap_of(grant, base, length) : 0;

        if (bytes > 0)
            pins = (struct simcard_pins){pins.bytes + bytes, MAX(pins.latest, grant->serial)};
    }
    return pins;
}

void simcard_replace_pages(const void *base, size_t length)
{
    INSIDE_CARD;

    LIST_EACH (node, &grants) {
        struct grant *const grant = CONTAINER_OF(node, struct grant, node);

        grant->is_stale |= overlap_of(grant, base, length) > 0;
    }
}
