#include "wait/epoll_lane.h"

#include "base/lock.h"
#include "base/sys.h"
#include "event/sleep.h"

/* By then looking at it has cost as much as a ring would. */
#define LOOKS_BEFORE_COOLING 1024

/* A tag is a number and no pointer, since it can outlive its lane in the kernel's answer. */
struct seat {
    struct epoll_lanes *_Atomic lanes; /* NULL while it is vacant */
    struct lane *lane;
    struct list_node member; /* or among the vacant */
    struct list_node heat;
    unsigned vain_looks;
};

static struct seats {
    struct lock lock;
    struct seat *_Atomic all;
    size_t used;
    struct list vacant;
} seats;

static struct seat *take_seat(void)
{
    struct seat *seat = NULL;

    lock_take(&seats.lock);
    if (!seats.all)
        seats.all = sys_map(EPOLL_MOST_LANES * sizeof *seat, MAP_PRIVATE);
    if (seats.vacant.first) {
        seat = CONTAINER_OF(seats.vacant.first, struct seat, member);
        list_remove(&seats.vacant, &seat->member);
    } else if (seats.all && seats.used < EPOLL_MOST_LANES) {
        seat = &seats.all[seats.used++];
    }
    lock_release(&seats.lock);
    return seat;
}

static void give_seat(struct seat *seat)
{
    seat->lanes = NULL;
    lock_take(&seats.lock);
    list_append(&seats.vacant, &seat->member);
    lock_release(&seats.lock);
}

static bool control(int set, int operation, const struct seat *seat)
{
    struct epoll_event event = {.events = seat->lane->event | EPOLLET,
                                .data.u64 = EPOLL_TAG + 1 + (uint64_t)(seat - seats.all)};

    return sys_epoll_ctl(set, operation, seat->lane->fd, &event) == 0;
}

static bool control_bell(const struct epoll_lanes *lanes, int set, int operation)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u64 = EPOLL_BELL_TAG};

    return lanes->bell && sys_epoll_ctl(set, operation, sleep_bell_fd(lanes->bell), &event) == 0;
}

/* Nothing has been reading it, and giving it back does so only if it counts as rung. */
static void release_bell(struct epoll_lanes *lanes)
{
    if (--lanes->bell_users > 0)
        return;
    control_bell(lanes, lanes->home, EPOLL_CTL_DEL);
    sleep_ring(lanes->bell);
    sleep_give_bell(lanes->bell);
    lanes->bell = NULL;
}

static bool hold_bell(struct epoll_lanes *lanes)
{
    if (lanes->bell_users++ > 0)
        return true;
    lanes->bell = sleep_take_bell();
    return control_bell(lanes, lanes->home, EPOLL_CTL_ADD);
}

static void close_lane(struct epoll_lanes *lanes, struct lane *lane)
{
    const bool frees_bell = lane->needs_bell && lane->users == 1;

    lane->ops->close(lane);
    if (frees_bell)
        release_bell(lanes);
}

bool epoll_lanes_add(struct epoll_lanes *lanes, struct lane *lane)
{
    if (lane->note)
        return true;

    struct seat *seat = !lane->needs_bell || hold_bell(lanes) ? take_seat() : NULL;

    if (seat)
        seat->lane = lane;
    if (!seat || !control(lanes->home, EPOLL_CTL_ADD, seat)) {
        if (seat)
            give_seat(seat);
        close_lane(lanes, lane);
        return false;
    }
    lane->bell = lanes->bell;
    lane->note = seat;
    seat->lanes = lanes;
    list_append(&lanes->all, &seat->member);
    list_append(&lanes->hot, &seat->heat);
    return true;
}

void epoll_lanes_remove(struct epoll_lanes *lanes, struct lane *lane)
{
    struct seat *seat = lane->note;

    if (lane->users == 1) {
        control(lanes->home, EPOLL_CTL_DEL, seat);
        list_remove(&lanes->all, &seat->member);
        list_remove(&lanes->hot, &seat->heat);
        lane->note = NULL;
        give_seat(seat);
    } else if (!seat->heat.listed) {
        /* The socket may be going back because a hidden wait, or a child's, took the ring. */
        list_append(&lanes->hot, &seat->heat);
    }
    close_lane(lanes, lane);
}

static bool control_all(const struct epoll_lanes *lanes, int set, int operation)
{
    bool has_worked = !lanes->bell || control_bell(lanes, set, operation);

    LIST_EACH (node, &lanes->all)
        has_worked &= control(set, operation, CONTAINER_OF(node, struct seat, member));
    return has_worked;
}

/* Adding makes an edge, so no ring is lost on the way. */
void epoll_lanes_move(struct epoll_lanes *lanes, int home)
{
    if (home == lanes->home)
        return;

    const bool has_moved = control_all(lanes, home, EPOLL_CTL_ADD);

    control_all(lanes, has_moved ? lanes->home : home, EPOLL_CTL_DEL);
    if (has_moved)
        lanes->home = home;
}

static void heat(struct epoll_lanes *lanes, struct seat *seat)
{
    if (!seat->heat.listed)
        list_append(&lanes->hot, &seat->heat);
}

static void hear_bell(struct epoll_lanes *lanes)
{
    if (lanes->bell)
        sleep_rearm_bell(lanes->bell);
    LIST_EACH (node, &lanes->all) {
        struct seat *seat = CONTAINER_OF(node, struct seat, member);

        if (seat->lane->has_rung_bell)
            heat(lanes, seat);
    }
}

void epoll_lanes_hear(struct epoll_lanes *lanes, uint64_t tag)
{
    struct seat *all = seats.all;

    if (tag == EPOLL_BELL_TAG) {
        hear_bell(lanes);
    } else if (all && tag != EPOLL_TAG && all[tag - EPOLL_TAG - 1].lanes == lanes) {
        all[tag - EPOLL_TAG - 1].lane->has_rung = true;
        heat(lanes, &all[tag - EPOLL_TAG - 1]);
    }
}

/* One that has had news goes to the back, and one that has had none for long is armed. */
size_t epoll_lanes_collect(struct epoll_lanes *lanes, struct task *tasks[LANE_BATCH])
{
    LIST_EACH (node, &lanes->hot) {
        struct seat *seat = CONTAINER_OF(node, struct seat, heat);
        const size_t count = seat->lane->ops->collect(seat->lane, tasks);

        if (count > 0) {
            list_remove(&lanes->hot, node);
            list_append(&lanes->hot, node);
            seat->vain_looks = 0;
            return count;
        }
        if (++seat->vain_looks > LOOKS_BEFORE_COOLING && seat->lane->ops->arm(seat->lane))
            list_remove(&lanes->hot, node);
    }
    return 0;
}

void epoll_lanes_arm(struct epoll_lanes *lanes)
{
    LIST_EACH (node, &lanes->hot) {
        struct lane *lane = CONTAINER_OF(node, struct seat, heat)->lane;

        if (lane->ops->arm(lane))
            list_remove(&lanes->hot, node);
    }
}

void epoll_lanes_after_fork(void)
{
    if (seats.all)
        sys_munmap(seats.all, EPOLL_MOST_LANES * sizeof(struct seat));
    seats = (struct seats){0};
}
