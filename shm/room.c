#include "shm/room.h"

#include "base/clock.h"
#include "event/service.h"
#include "shm/lanes.h"

/* A stream in a medium ring would come back to its lines too soon. */
#define MOST_FOR_MEDIUM (SHM_MEDIUM_RING / 2)

/* Past so many, a channel takes another's ring if it can, so memory follows the bytes in flight. */
static const size_t plenty[SHM_KINDS] = {[SHM_MEDIUM] = 64, [SHM_FULL] = 4};

#define BORROWERS_ASKED 4
#define MOST_RINGS_AHEAD 8

/* A block that has been free for one to two times this loses its memory. */
#define TRIM_TIME SECOND

static uint32_t take_block(struct shm_peer *peer, enum shm_kind kind)
{
    struct shm_arena *const arena = &peer->arena;
    const uint32_t block = shm_arena_take(arena, kind);
    const size_t ahead = min_size(peer->channels / 2, MOST_RINGS_AHEAD) + (block == 0 ? 2 : 0);

    if (shm_arena_ask(arena, ahead * shm_block_size(SHM_FULL, arena->window))) {
        service_wake(&peer->task);
        shm_lanes_wake_service(peer);
    }
    return block;
}

uint32_t shm_room_take_slots(struct shm_peer *peer)
{
    lock_take(&peer->lock);

    const uint32_t block = take_block(peer, SHM_SLOT);

    lock_release(&peer->lock);
    return block;
}

static void leave_borrowers(struct shm_channel *shm)
{
    list_remove(&shm->peer->borrowers[shm_kind_of(shm->out.name)], &shm->node);
}

static void free_rings(struct shm_channel *shm)
{
    for (enum shm_kind kind = SHM_MEDIUM; kind < SHM_KINDS; kind++) {
        if (shm->blocks[kind])
            shm_arena_give(&shm->peer->arena, kind, shm->blocks[kind]);
        shm->blocks[kind] = 0;
    }
    service_wake_at(&shm->peer->task, clock_now() + TRIM_TIME);
}

void shm_room_shrink(struct shm_channel *shm)
{
    shm->out = (struct shm_ring){.bytes = shm->slot->rings[shm_side_of(shm->peer)],
                                 .mask = SHM_SMALL_RING - 1,
                                 .origin = (uint32_t)shm->channel.sent};
    shm->writable_backlog = shm->fair_backlog;
}

/* With the channel's socket and the peer locked. */
static bool give_up_if_drained(struct shm_channel *shm)
{
    if (atomic_load(&shm->theirs->consumed) != shm->channel.sent)
        return false;
    shm->channel.released = shm->channel.sent;
    leave_borrowers(shm);
    free_rings(shm);
    shm_room_shrink(shm);
    return true;
}

/* A socket's lock comes first, so it can only be tried. */
static void ask_borrowers(struct shm_peer *peer, enum shm_kind kind)
{
    struct list *const borrowers = &peer->borrowers[kind];

    for (int asked = 0; asked < BORROWERS_ASKED && borrowers->length >= plenty[kind] &&
                        peer->arena.stocks[kind].count == 0;
         asked++) {
        struct shm_channel *const other = CONTAINER_OF(borrowers->first, struct shm_channel, node);

        list_remove(borrowers, &other->node);
        list_append(borrowers, &other->node);
        if (lock_try(other->lock)) {
            give_up_if_drained(other);
            lock_release(other->lock);
        }
    }
}

/* The reader may still be copying from the old ring, so the channel keeps that too. */
static void move_to(struct shm_channel *shm, enum shm_kind kind, uint32_t block)
{
    const struct channel *const channel = &shm->channel;
    const struct shm_arena *const arena = &shm->peer->arena;
    const struct shm_ring ring = {.bytes = shm_arena_find(arena, kind, block),
                                  .mask = (uint32_t)shm_block_size(kind, arena->window) - 1,
                                  .origin = (uint32_t)channel->released,
                                  .name = shm_ring_name(kind, block)};
    struct cursor unread = cursor_of(ring.bytes, (size_t)(channel->sent - channel->released));

    shm_ring_get(&shm->out, channel->released, &unread, unread.left);
    leave_borrowers(shm);
    list_append(&shm->peer->borrowers[kind], &shm->node);
    shm->blocks[kind] = block;
    shm->out = ring;
}

static bool borrow(struct shm_channel *shm, enum shm_kind kind)
{
    if (shm->blocks[kind] || shm->blocks[SHM_FULL])
        return false;
    ask_borrowers(shm->peer, kind);

    const uint32_t block = take_block(shm->peer, kind);

    if (block)
        move_to(shm, kind, block);
    return block != 0;
}

bool shm_room_widen(struct shm_channel *shm, size_t needed)
{
    lock_take(&shm->peer->lock);

    const bool has_moved = (needed <= MOST_FOR_MEDIUM && borrow(shm, SHM_MEDIUM)) ||
                           borrow(shm, SHM_FULL) || borrow(shm, SHM_MEDIUM);

    lock_release(&shm->peer->lock);
    return has_moved;
}

bool shm_room_tidy(struct channel *channel)
{
    struct shm_channel *const shm = shm_of(channel);

    if (shm->out.name == 0)
        return true;
    lock_take(&shm->peer->lock);

    const bool is_tidy = give_up_if_drained(shm);

    lock_release(&shm->peer->lock);
    return is_tidy;
}

void shm_room_withdraw(struct shm_channel *shm)
{
    lock_take(&shm->peer->lock);
    leave_borrowers(shm);
    lock_release(&shm->peer->lock);
}

void shm_room_give_back(struct shm_channel *shm)
{
    lock_take(&shm->peer->lock);
    free_rings(shm);
    lock_release(&shm->peer->lock);
}
