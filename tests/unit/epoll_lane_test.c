/* Moving an epoll set's lanes from one kernel set to another. */
#include "base/compiler.h"
#include "tests/unit/unit.h"
#include "wait/epoll_lane.h"

#include <sys/eventfd.h>

static struct lane members[3];

static struct epoll_lanes *open_lanes(void)
{
    static struct epoll_lanes lanes;

    lanes = (struct epoll_lanes){.home = epoll_create1(0)};
    for (struct lane *lane = members; lane < members + COUNT_OF(members); lane++) {
        *lane = (struct lane){.fd = eventfd(0, 0), .event = EPOLLIN, .users = 1};
        CU_ASSERT_FATAL(epoll_lanes_add(&lanes, lane));
    }
    return &lanes;
}

static void ring_all(void)
{
    for (size_t i = 0; i < COUNT_OF(members); i++)
        CU_ASSERT_EQUAL(eventfd_write(members[i].fd, 1), 0);
}

static size_t rings_in(int set)
{
    struct epoll_event events[2 * COUNT_OF(members)];

    return (size_t)epoll_wait(set, events, COUNT_OF(events), 0);
}

static void rings_move_with_their_lanes(void)
{
    struct epoll_lanes *const lanes = open_lanes();
    const int old = lanes->home;
    const int new = epoll_create1(0);

    ring_all();
    epoll_lanes_move(lanes, new);
    CU_ASSERT(lanes->home == new &&rings_in(new) == COUNT_OF(members) && rings_in(old) == 0);
}

/* A second entry is refused as one past max_user_watches would be. */
static void all_stay_if_one_is_refused(void)
{
    struct epoll_lanes *const lanes = open_lanes();
    const int old = lanes->home;
    const int new = epoll_create1(0);

    CU_ASSERT_EQUAL(epoll_ctl(new, EPOLL_CTL_ADD, members[1].fd, &(struct epoll_event){0}), 0);
    epoll_lanes_move(lanes, new);
    ring_all();
    CU_ASSERT(lanes->home == old && rings_in(old) == COUNT_OF(members) && rings_in(new) == 0);
}

UNIT_MAIN(TEST(rings_move_with_their_lanes), TEST(all_stay_if_one_is_refused))
