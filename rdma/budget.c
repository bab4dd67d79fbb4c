#include "rdma/budget.h"

#include "base/sys.h"
#include "stats/records.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/auxv.h>

/* In eighths of the limit. The gap between the two is for new peers, and for zero copy. */
#define ALL_EIGHTHS 6
#define GROWTH_EIGHTHS 5
#define SPARE_EIGHTHS 3

/* Where there is no limit. */
#define PLENTY ((size_t)1 << 30)

static _Atomic size_t pinned;
static _Atomic size_t fixed;
static _Atomic size_t claimants;
static size_t (*_Atomic reliever)(size_t lacking);

static size_t eighths_of_limit(size_t eighths)
{
    struct rlimit limit = {0};

    sys_getrlimit(RLIMIT_MEMLOCK, &limit);
    return min_size(limit.rlim_cur, PLENTY) / 8 * eighths;
}

size_t budget_cost(const void *base, size_t length)
{
    const size_t page = getauxval(AT_PAGESZ);

    return ((uintptr_t)base % page + length + page - 1) / page * page;
}

size_t budget_left(void)
{
    const size_t most = eighths_of_limit(ALL_EIGHTHS);

    return most - min_size(most, pinned);
}

void budget_on_shortage(size_t (*relieve)(size_t lacking))
{
    reliever = relieve;
}

static bool has_room(size_t cost, size_t most)
{
    const size_t wanted = pinned + cost;

    return wanted <= most || (reliever && cost <= most && reliever(wanted - most) >= wanted - most);
}

bool budget_can_spare(size_t cost)
{
    return has_room(cost, eighths_of_limit(SPARE_EIGHTHS));
}

bool budget_take(size_t cost)
{
    const size_t most = eighths_of_limit(ALL_EIGHTHS);

    has_room(cost, most);
    if (atomic_fetch_add(&pinned, cost) + cost <= most) {
        records_count_pinned((ptrdiff_t)cost);
        return true;
    }
    pinned -= cost;
    errno = ENOMEM;
    return false;
}

void budget_give(size_t cost)
{
    pinned -= cost;
    records_count_pinned(-(ptrdiff_t)cost);
}

void budget_count_fixed(ptrdiff_t change)
{
    fixed += (size_t)change;
}

void budget_count_claimant(int change)
{
    claimants += (size_t)change;
}

size_t budget_share(void)
{
    const size_t most = eighths_of_limit(GROWTH_EIGHTHS);
    const size_t count = claimants;

    return (most - min_size(most, fixed)) / (count > 0 ? count : 1);
}

void budget_after_fork(void)
{
    pinned = fixed = claimants = 0;
}
