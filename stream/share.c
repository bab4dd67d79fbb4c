#include "stream/share.h"

#include "base/clock.h"
#include "base/pool.h"
#include "base/self.h"
#include "base/sys.h"
#include "stream/engine.h"
#include "stream/escape.h"
#include "stream/family.h"
#include "stream/meet.h"
#include "stream/records.h"
#include "stream/share_page.h"

#include <errno.h>
#include <limits.h>

/* A killed owner says nothing, so whoever waits for one has to look. */
#define OWNER_CHECK (50 * MILLISECOND)

static struct pool blocks = POOL_OF(struct share_block);

struct allotment {
    size_t count;
    size_t park_size;
    struct share_block *block;
};

static bool needs_share(const struct conn *conn)
{
    return !conn->share && !conn->foreign && conn->descriptors > 0 && !conn_is_settled(conn);
}

static void count_needy(struct conn *conn, void *allotment)
{
    ((struct allotment *)allotment)->count += needs_share(conn);
}

static struct share_block *make_block(struct allotment *allotment)
{
    struct share_block *block = family_open() ? pool_take(&blocks) : NULL;

    if (!block)
        return NULL;
    block->users = 0;
    /* Without room to park, a residue that another process needs ends in a reset. */
    for (allotment->park_size = park_size();; allotment->park_size = 0) {
        block->size = allotment->count * (sizeof(struct share) + allotment->park_size);
        block->memory = sys_map(block->size, MAP_SHARED);
        if (block->memory || allotment->park_size == 0)
            break;
    }
    if (!block->memory) {
        pool_give(&blocks, block);
        return NULL;
    }
    sys_madvise(block->memory, block->size, MADV_DONTDUMP);
    return block;
}

static bool heed(struct conn *conn)
{
    conn->heeds_share = conn->heeds_share || family_heed();
    return conn->heeds_share;
}

static void allot(struct conn *conn, const struct allotment *allotment)
{
    struct share_block *block = allotment->block;
    struct share *shares = block->memory;
    const size_t index = block->users++;
    const bool engaged = conn->phase == PHASE_ENGAGED;

    conn->share = &shares[index];
    conn->share_block = block;
    conn->holds_share = true;
    conn->share->word = share_word(engaged ? SHARE_ENGAGED : SHARE_CLAIMED, self_pid());
    conn->share->holders = 1;
    conn->share->expired = conn->mode.expired;
    conn->share->park = (char *)&shares[allotment->count] + index * allotment->park_size;
    conn->share->park_size = allotment->park_size;
    if (engaged && !heed(conn))
        conn_hand_back(conn, REASON_RESOURCES);
}

static bool move(const struct conn *conn, uint32_t from, enum share_state state)
{
    const pid_t owner = state == SHARE_CLAIMED || state == SHARE_ENGAGED ? self_pid() : 0;

    return atomic_compare_exchange_strong(&conn->share->word, &from, share_word(state, owner));
}

static bool move_claim(const struct conn *conn, enum share_state state)
{
    return !conn->foreign && move(conn, share_word(SHARE_CLAIMED, self_pid()), state);
}

static bool is_idle(const struct conn *conn)
{
    return conn->phase == PHASE_COUNTING && conn->calls == 0 && conn->raw_readers == 0 &&
           conn->raw_writers == 0 && conn->watchers.length == 0;
}

void share_offer(struct conn *conn)
{
    if (conn->holds_share && is_idle(conn) && move_claim(conn, SHARE_OPEN))
        conn->foreign = true;
}

static void prepare(struct conn *conn, void *argument)
{
    const struct allotment *allotment = argument;

    if (conn->phase == PHASE_UNCONNECTED)
        conn->unfit = REASON_FORK;
    if (needs_share(conn) && allotment->block)
        allot(conn, allotment);
    else if (needs_share(conn))
        conn_hand_back(conn, REASON_RESOURCES);
    if (!conn->holds_share || conn->descriptors == 0)
        return;
    conn->share->holders++;
    /* A server may read a request and then leave the connection to its child. */
    share_offer(conn);
}

void share_before_fork(void)
{
    struct allotment allotment = {0};

    conn_for_each_locked(count_needy, &allotment);
    if (allotment.count > 0)
        allotment.block = make_block(&allotment);
    conn_for_each_locked(prepare, &allotment);
}

void share_after_fork(void)
{
    pool_after_fork(&blocks);
    family_after_fork();
}

static bool has_exited(pid_t pid)
{
    const int process = (int)sys_call(SYS_pidfd_open, pid, 0);

    if (process < 0)
        return sys_kill(pid, 0) != 0 && errno == ESRCH;

    const bool exited = sys_events_now(process, POLLIN) & POLLIN;

    sys_close(process);
    return exited;
}

static void become_plain(struct conn *conn, enum reason reason)
{
    conn->foreign = false;
    conn->phase = PHASE_PLAIN;
    conn_set_reason(conn, reason);
}

/* Bytes are in a process that cannot give them back. */
static void give_up(struct conn *conn, enum reason reason)
{
    become_plain(conn, reason);
    conn_reset(conn, reason);
}

static void ask_owner(struct conn *conn, uint32_t word, enum reason reason)
{
    struct share *share = conn->share;
    const uint64_t now = clock_now();
    const bool has_asked = conn->claim_until != 0;

    if (!has_asked)
        conn->claim_until = escape_deadline();
    if (has_asked && (now >= conn->claim_until || has_exited(share_owner_of(word)))) {
        if (share->word == word)
            give_up(conn, now >= conn->claim_until ? REASON_TIMEOUT : REASON_LINK_FAILED);
        return;
    }
    share->wanted = (uint8_t)reason;
    family_ring();
    conn_unlock(conn);
    futex_wait(&share->word, word, now + OWNER_CHECK);
    conn_lock(conn);
}

static void take_parked(struct conn *conn)
{
    conn->foreign = false;
    conn_set_reason(conn, conn->share->reason);
    if (!heed(conn) || !park_fetch(conn)) {
        give_up(conn, REASON_RESOURCES);
        share_settle(conn);
        share_stop_heeding(conn);
    }
    service_wake(&conn->task);
}

void share_claim(struct conn *conn, enum reason reason)
{
    const uint32_t word = conn->share ? conn->share->word : share_word(SHARE_SPENT, 0);

    records_publish(conn);
    if (share_state_of(word) != SHARE_ENGAGED)
        conn->claim_until = 0;
    switch (share_state_of(word)) {
    case SHARE_OPEN:
        conn->foreign = !move(conn, word, SHARE_CLAIMED);
        break;
    case SHARE_CLAIMED:
        conn->share->reason = (uint8_t)reason;
        move(conn, word, SHARE_PLAIN);
        break;
    case SHARE_ENGAGED:
        ask_owner(conn, word, reason);
        break;
    case SHARE_PARKED:
        if (move(conn, word, SHARE_ENGAGED))
            take_parked(conn);
        break;
    case SHARE_PLAIN:
        become_plain(conn, conn->share->reason);
        break;
    case SHARE_SPENT:
        give_up(conn, REASON_FORK);
        break;
    }
}

bool share_reserve(struct conn *conn)
{
    if (conn->foreign && conn->share && move(conn, share_word(SHARE_OPEN, 0), SHARE_CLAIMED))
        conn->foreign = false;
    return !conn->foreign || (conn->share && share_state_of(conn->share->word) == SHARE_PLAIN);
}

bool share_is_ours(const struct conn *conn)
{
    return !conn->share || conn->share->word == share_word(SHARE_CLAIMED, self_pid());
}

bool share_is_engaged_elsewhere(const struct conn *conn)
{
    if (!conn->foreign || !conn->share)
        return false;

    const uint32_t word = conn->share->word;

    return share_state_of(word) == SHARE_ENGAGED || share_state_of(word) == SHARE_PARKED;
}

bool share_engage(struct conn *conn)
{
    return !conn->share || (heed(conn) && move_claim(conn, SHARE_ENGAGED));
}

void share_stop_heeding(struct conn *conn)
{
    if (conn->heeds_share)
        family_ignore();
    conn->heeds_share = false;
}

enum reason share_wanted(const struct conn *conn)
{
    return conn->share ? conn->share->wanted : REASON_NONE;
}

bool share_part(struct conn *conn, enum reason reason)
{
    if (!conn->share || conn->share->holders <= conn->holds_share)
        return false;
    conn->share->wanted = (uint8_t)reason;
    service_wake(&conn->task);
    return true;
}

static void announce(struct conn *conn, enum share_state state)
{
    conn->share->reason = conn->facts.reason ? conn->facts.reason : REASON_FORK;
    conn->share->wanted = REASON_NONE;
    conn->share->word = share_word(state, 0);
    futex_wake(&conn->share->word, INT_MAX);
}

bool share_park(struct conn *conn)
{
    if (!park_store(conn)) {
        conn_reset(conn, REASON_RESOURCES);
        return false;
    }
    announce(conn, SHARE_PARKED);
    return true;
}

void share_settle(struct conn *conn)
{
    if (conn->share && !conn->foreign)
        announce(conn, conn->stands_in ? SHARE_SPENT : SHARE_PLAIN);
}

bool share_leave(struct conn *conn)
{
    if (!conn->holds_share)
        return false;
    conn->holds_share = false;
    if (move_claim(conn, SHARE_OPEN)) {
        conn->foreign = true;
        conn->phase = PHASE_COUNTING;
    }
    return --conn->share->holders > 0;
}

void share_rejoin(struct conn *conn)
{
    if (!conn->share || conn->holds_share)
        return;
    conn->holds_share = true;
    conn->share->holders++;
}

bool share_takes_report(struct conn *conn, bool moved_bytes)
{
    if (!moved_bytes &&
        (conn->share->holders > 0 || share_state_of(conn->share->word) == SHARE_ENGAGED))
        return false;
    return !atomic_exchange(&conn->share->reported, true) || moved_bytes;
}

void share_forget(struct conn *conn)
{
    struct share_block *block = conn->share_block;

    conn->share = NULL;
    conn->share_block = NULL;
    if (block && --block->users == 0) {
        sys_munmap(block->memory, block->size);
        pool_give(&blocks, block);
    }
}
