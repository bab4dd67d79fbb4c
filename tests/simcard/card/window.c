/* Memory windows of type 2B, which work only through the queue pair that bound them. */
#include "tests/simcard/card/card.h"

#include <stdlib.h>

struct window {
    struct ibv_mw ibv;
    struct grant grant;
};

/* Keys in place of pointers, since the objects may be gone by the request's turn. */
struct binding {
    uint32_t old_key, new_key, region_key;
    unsigned access;
    uint64_t address, length;
};

struct ibv_mw *window_allocate(struct ibv_pd *pd, enum ibv_mw_type type)
{
    INSIDE_CARD;

    REQUIRE(type == IBV_MW_TYPE_2, "only windows of type 2 are simulated");
    if (device_is_removed(pd->context))
        return refuse(EIO);

    struct window *const window = allocate(sizeof *window);

    grant_add(&window->grant, pd);
    window->ibv =
        (struct ibv_mw){.context = pd->context, .pd = pd, .rkey = window->grant.key, .type = type};
    card.counters.windows++;
    return &window->ibv;
}

static void unbind(struct grant *window)
{
    window->region->windows--;
    window->queue_pair->windows--;
    window->region = NULL;
    window->queue_pair = NULL;
    window->access = 0;
}

int window_free(struct ibv_mw *ibv)
{
    INSIDE_CARD;
    struct window *const window = CONTAINER_OF(ibv, struct window, ibv);
    const int result = device_is_removed(ibv->context) ? EIO : 0;

    if (window->grant.region)
        unbind(&window->grant);
    grant_remove(&window->grant);
    card.counters.windows--;
    free(window);
    return result;
}

struct packet *window_prepare_bind(const struct queue_pair *qp, const struct ibv_send_wr *wr)
{
    const struct ibv_mw_bind_info *const wanted = &wr->bind_mw.bind_info;
    const unsigned access = wanted->mw_access_flags;
    const unsigned needed =
        IBV_ACCESS_MW_BIND | (access & IBV_ACCESS_REMOTE_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0);

    REQUIRE(wanted->mr && wanted->length > 0, "a window of type 2 cannot be bound to nothing");
    REQUIRE(!(access & ~(unsigned)REMOTE_ACCESS), "access %#x is not every card's for a window",
            access);

    const struct binding binding = {wr->bind_mw.mw->rkey, wr->bind_mw.rkey,
                                    wanted->mr->lkey,     access,
                                    wanted->addr,         wanted->length};

    REQUIRE(wr->bind_mw.mw->pd == qp->ibv.pd, "a window of another domain");
    REQUIRE(memory_allows(qp->ibv.pd, binding.region_key, binding.address, binding.length, needed),
            "key %#x does not give access %#x to a window's bytes", binding.region_key, needed);
    REQUIRE(binding.new_key != binding.old_key &&
                binding.new_key >> KEY_TAG_BITS == binding.old_key >> KEY_TAG_BITS,
            "a bind must change the low byte of the window's key, and only that");
    card.counters.binds++;
    return packet_new(&binding, sizeof binding);
}

static struct grant *window_for(uint32_t key)
{
    struct grant *const grant = grant_find(key);

    REQUIRE(grant && !grant_is_region(grant), "%#x is not the present key of a window", key);
    return grant;
}

void window_bind(struct queue_pair *qp, const struct packet *packet)
{
    const struct binding *const binding = (const struct binding *)packet->bytes;
    struct grant *const window = window_for(binding->old_key);

    REQUIRE(!window->region, "a window was bound again before it was invalidated");
    window->region = grant_find(binding->region_key);
    REQUIRE(window->region, "a region was deregistered before a bind's completion");
    window->queue_pair = qp;
    window->key = binding->new_key;
    window->access = binding->access;
    window->address = binding->address;
    window->length = binding->length;
    window->region->windows++;
    qp->windows++;
}

void window_invalidate(const struct queue_pair *qp, uint32_t key)
{
    struct grant *const window = window_for(key);

    REQUIRE(window->queue_pair == qp, "only the queue pair that bound a window can invalidate it");
    unbind(window);
}
