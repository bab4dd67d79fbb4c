#include "zcopy/pin.h"

#include "base/clock.h"
#include "base/os/signals.h"
#include "rdma/budget.h"
#include "rdma/window.h"

static void *enrol(struct cache *cache, void *base, size_t length, unsigned access, bool is_kept)
{
    struct pair *const pair = CONTAINER_OF(cache, struct pins, cache)->pair;

    return pair_register(pair, base, length, is_kept ? ACCESS_CACHED : (enum access)access);
}

static void drop(struct cache *cache, void *region, size_t length)
{
    (void)cache;
    (void)length;
    pair_deregister(region);
}

void pins_init(struct pins *pins, struct pair *pair)
{
    *pins = (struct pins){{enrol, drop}, pair};
    budget_on_shortage(cache_evict);
}

static bool is_for_peer(enum access access)
{
    return access == ACCESS_SOURCE || access == ACCESS_TARGET;
}

/* On iWARP the answer to a Read needs a remote right of the region itself. */
static bool may_be_cached(const struct pair *pair, enum access access)
{
    return is_for_peer(access) ? pair->has_windows : access != ACCESS_SINK || !pair->iwarp;
}

bool pin_take(struct pin *pin, struct pins *pins, struct iovec bytes, enum access access,
              struct cost *cost)
{
    const uint64_t began = clock_now();

    *pin = (struct pin){.base = bytes.iov_base, .length = bytes.iov_len, .access = access};
    /* Registering calls malloc(), which the handler may have interrupted. */
    if (signals_in_handler())
        return false;
    if (may_be_cached(pins->pair, access)) {
        pin->entry = cache_take(&pins->cache, pin->base, pin->length, access, &pin->was_cached);
        pin->region = pin->entry ? pin->entry->region : NULL;
        pin->needs_window = pin->entry && pin->entry->is_kept && is_for_peer(access);
    } else {
        pin->region = pair_register(pins->pair, pin->base, pin->length, access);
    }
    if (!pin->was_cached)
        cost_note_registration(cost, clock_now() - began);
    return pin->region != NULL;
}

void pin_give(struct pin *pin, struct cost *cost)
{
    const bool is_charged = pin->region && !(pin->entry && pin->entry->is_kept);
    const uint64_t began = clock_now();

    if (pin->entry)
        cache_give(pin->entry);
    else
        pair_deregister(pin->region);
    if (is_charged)
        cost_note_registration(cost, clock_now() - began);
    *pin = (struct pin){0};
}

bool pin_expose(struct pin *pin, struct pair *pair)
{
    const unsigned rights =
        pin->access == ACCESS_SOURCE ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;

    pin->key = pin->region->rkey;
    if (!pin->needs_window)
        return true;
    pin->window = window_bind(
        pair, (struct ibv_mw_bind_info){pin->region, (uintptr_t)pin->base, pin->length, rights});
    pin->key = pin->window ? pin->window->ibv->rkey : 0;
    return pin->window != NULL;
}

bool pin_is_waiting(const struct pin *pin, const struct pair *pair)
{
    return pin->window &&
           !(pin->is_revoked ? pair_has_completed(pair, pin->revoked_at) : pair_has_slot(pair));
}

bool pin_revoke(struct pin *pin, struct pair *pair, uint64_t cookie)
{
    if (!pin->window || pin_is_waiting(pin, pair))
        return !pin->window;
    if (pin->is_revoked) {
        window_give(pin->window);
        pin->window = NULL;
        return true;
    }
    window_invalidate(pair, pin->window, cookie);
    pin->is_revoked = true;
    pin->revoked_at = pair->posted;
    return false;
}

void pin_revoke_now(struct pin *pin)
{
    if (pin->window)
        window_destroy(pin->window);
    pin->window = NULL;
}
