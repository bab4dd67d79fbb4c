#include "socket/core/share.h"

#include "base/pool.h"
#include "base/sys.h"

#include <limits.h>

static struct pool blocks = POOL_OF(struct share_block);

struct share_block *share_make_block(size_t count, size_t window)
{
    struct share_block *block = pool_take(&blocks);

    if (!block)
        return NULL;
    block->users = 0;
    block->count = count;
    block->park_size = (sizeof(struct park) + window + CACHE_LINE) & -(size_t)CACHE_LINE;
    block->size = count * (sizeof(struct share) + block->park_size);
    block->shares = sys_map(block->size, MAP_SHARED);
    if (!block->shares) {
        pool_give(&blocks, block);
        return NULL;
    }
    sys_madvise(block->shares, block->size, MADV_DONTDUMP);
    return block;
}

void share_allot(struct socket *sock, struct share_block *block)
{
    const size_t index = block->users++;
    struct share *share = &block->shares[index];

    sock->share = share;
    sock->holding.block = block;
    sock->holding.is_counted = true;
    share->word = share_word(sock->spell ? SHARE_SHIFTED : SHARE_CLAIMED, self_pid());
    share->holders = 1;
    share->expired = sock->mode.expired;
    share->is_exposed = sock->is_exposed;
    share->estate = sock->spell ? ESTATE_UNREAD : ESTATE_WHOLE;
    share->park = (void *)((char *)&block->shares[block->count] + index * block->park_size);
}

void share_after_fork(void)
{
    pool_after_fork(&blocks);
}

bool share_move(const struct socket *sock, uint32_t from, enum share_state state)
{
    const pid_t owner = state == SHARE_CLAIMED || state == SHARE_SHIFTED ? self_pid() : 0;

    return atomic_compare_exchange_strong(&sock->share->word, &from, share_word(state, owner));
}

bool share_move_claim(const struct socket *sock, enum share_state state)
{
    return share_move(sock, share_word(SHARE_CLAIMED, self_pid()), state);
}

void share_announce(struct socket *sock, enum share_state state)
{
    struct share *share = sock->share;

    if (!share)
        return;
    share->detail = sock->stats.own.detail ? sock->stats.own.detail : DETAIL_RELATIVE_USES;
    share->word = share_word(state, 0);
    share->wanted = DETAIL_NONE;
    futex_wake(&share->word, INT_MAX);
}

bool share_is_shifted_elsewhere(const struct socket *sock)
{
    if (!share_is_foreign(sock))
        return false;

    const enum share_state state = share_state_of(sock->share->word);

    return state == SHARE_SHIFTED || state == SHARE_PARKED;
}

bool share_has_other_holders(const struct socket *sock)
{
    return sock->share && sock->share->holders > sock->holding.is_counted;
}

void share_offer(struct socket *sock)
{
    if (sock->holding.is_counted && sock->phase == PHASE_TCP && sock->calls == 0 &&
        sock->raw_calls[READING] == 0 && sock->raw_calls[WRITING] == 0)
        share_move_claim(sock, SHARE_OPEN);
}

bool share_leave(struct socket *sock)
{
    if (!sock->holding.is_counted)
        return false;
    sock->holding.is_counted = false;
    share_move_claim(sock, SHARE_OPEN);
    return --sock->share->holders > 0;
}

void share_rejoin(struct socket *sock)
{
    if (!sock->share || sock->holding.is_counted)
        return;
    sock->holding.is_counted = true;
    sock->share->holders++;
}

bool share_takes_report(struct socket *sock, bool moved_bytes)
{
    if (!moved_bytes &&
        (sock->share->holders > 0 || share_state_of(sock->share->word) == SHARE_SHIFTED))
        return false;
    return !atomic_exchange(&sock->share->reported, true) || moved_bytes;
}

void share_forget(struct socket *sock)
{
    struct share_block *block = sock->holding.block;

    sock->share = NULL;
    sock->holding.block = NULL;
    if (block && --block->users == 0) {
        sys_munmap(block->shares, block->size);
        pool_give(&blocks, block);
    }
}
