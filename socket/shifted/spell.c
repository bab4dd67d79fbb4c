#include "socket/shifted/spell.h"

#include "base/pool.h"
#include "base/sys.h"
#include "socket/core/kernel.h"

#define LEAST_ANSWER_TIME (10 * MILLISECOND)
#define MOST_ANSWER_TIME (200 * MILLISECOND)
#define ROUND_TRIPS_PER_ANSWER 8

static struct pool pool = POOL_OF(struct spell);

_Atomic size_t spell_count;

/* An area for a spare and one for a backlog are kept for when no other can be had. */
static struct reserve {
    struct lock lock;
    struct area areas[2];
} reserve;

static void keep_reserve(void)
{
    const size_t size = SPELL_PREFIX_ROOM + settings.window;

    lock_take(&reserve.lock);
    for (struct area *area = reserve.areas; area < reserve.areas + COUNT_OF(reserve.areas); area++)
        if (!area->base)
            *area = (struct area){sys_map(size, MAP_PRIVATE), size};
    lock_release(&reserve.lock);
}

static struct area take_area(size_t size)
{
    struct area taken = {sys_map(size, MAP_PRIVATE), size};

    if (taken.base)
        return taken;
    lock_take(&reserve.lock);
    for (size_t i = 0; i < COUNT_OF(reserve.areas) && !taken.base; i++) {
        if (reserve.areas[i].size >= size) {
            taken = reserve.areas[i];
            reserve.areas[i].base = NULL;
        }
    }
    lock_release(&reserve.lock);
    return taken;
}

static void give_area(struct area *area)
{
    if (area->base)
        sys_munmap(area->base, area->size);
    *area = (struct area){0};
}

bool spell_make_spare(struct spell *spell, size_t length)
{
    give_area(&spell->spare.area);
    if (length > 0)
        spell->spare.area = take_area(length);
    return length == 0 || spell->spare.area.base;
}

bool spell_extend_backlog(struct spell *spell, size_t before, size_t after)
{
    struct backlog *backlog = &spell->backlog;
    const struct area old = backlog->area;
    const size_t length = spell_backlog(spell);

    if (old.base ? (size_t)(backlog->head - old.base) >= SPELL_PREFIX_ROOM + before &&
                       (size_t)(old.base + old.size - backlog->tail) >= after
                 : before + after == 0)
        return true;

    const struct area area = take_area(SPELL_PREFIX_ROOM + before + length + after);

    if (!area.base)
        return false;
    backlog->head = memcpy(area.base + SPELL_PREFIX_ROOM + before, backlog->head, length);
    backlog->tail = backlog->head + length;
    give_area(&backlog->area);
    backlog->area = area;
    return true;
}

void spell_drop_backlog(struct spell *spell)
{
    struct backlog *backlog = &spell->backlog;

    give_area(&backlog->area);
    backlog->head = backlog->tail = backlog->prefix + sizeof backlog->prefix;
    backlog->overhead = backlog->replayed = 0;
}

struct spell *spell_new(void)
{
    struct spell *spell = pool_take(&pool);

    if (!spell)
        return NULL;
    memset(spell, 0, sizeof *spell);
    spell->consumed = &spell->unshared;
    spell->began = clock_now();
    spell_drop_backlog(spell);
    keep_reserve();
    spell_count++;
    return spell;
}

void spell_free(struct spell *spell)
{
    give_area(&spell->spare.area);
    give_area(&spell->backlog.area);
    spell_count--;
    pool_give(&pool, spell);
}

void spell_after_fork(void)
{
    pool_after_fork(&pool);
}

void spell_set_guard(struct socket *sock, bool is_wanted)
{
    struct guard *guard = &sock->spell->guard;

    if (guard->is_on == is_wanted)
        return;
    if (is_wanted)
        guard->linger = kernel_get_linger(sock->fd);
    kernel_set_linger(sock->fd, is_wanted ? (struct linger){.l_onoff = 1} : guard->linger);
    guard->is_on = is_wanted;
}

static uint64_t round_trips(const struct spell *spell)
{
    return clock_earlier(ROUND_TRIPS_PER_ANSWER * spell->round_trip, MOST_ANSWER_TIME);
}

uint64_t spell_answer_time(const struct spell *spell)
{
    return clock_later(round_trips(spell), LEAST_ANSWER_TIME);
}

uint64_t spell_patience(const struct spell *spell)
{
    return clock_later(round_trips(spell), settings.stall_timeout_ms * MILLISECOND);
}
