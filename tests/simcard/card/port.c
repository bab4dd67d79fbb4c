/* The link's bandwidth: in each direction, one piece of a message leaves at a time. */
#include "tests/simcard/card/card.h"

#define LANE_COUNT (2 * DEVICE_COUNT)

static struct lane {
    struct list waiting; /* the first is leaving */
    uint64_t free_at;
    uint64_t turn; /* tells the current timer from those that a change of rate has overruled */
} lanes[LANE_COUNT];

static uint64_t rate, crawl;

static void on_sent(struct packet *timer);

static void start_first(struct lane *lane)
{
    if (!lane->waiting.first)
        return;

    const struct packet *const packet = packet_of(lane->waiting.first);
    struct packet *const timer = packet_new(NULL, 0);
    const uint64_t duration = rate ? howmany(8 * SECOND * packet->piece, rate) : 0;

    lane->free_at = MAX(lane->free_at, packet->due) + duration;
    timer->to = (uint32_t)(lane - lanes);
    timer->index = ++lane->turn;
    wire_send(timer, lane->free_at, on_sent);
}

static void on_sent(struct packet *timer)
{
    struct lane *const lane = &lanes[timer->to];
    const bool is_current = timer->index == lane->turn;

    packet_discard(timer);
    if (!is_current)
        return;

    struct packet *const packet = packet_take(&lane->waiting);

    packet->due = lane->free_at;
    start_first(lane);
    packet->arrive(packet);
}

/* Two ends on one device have a lane each, too. */
static struct lane *lane_from(const struct queue_pair *qp)
{
    const struct queue_pair *const peer = queue_pair_find(qp->peer);
    const unsigned device = device_index(qp->ibv.context);
    const bool loops = peer && device_index(peer->ibv.context) == device;

    return &lanes[2 * device + (loops && qp->peer < qp->ibv.qp_num)];
}

bool port_is_limited(void)
{
    return rate > 0;
}

void port_send(const struct queue_pair *from, struct packet *packet,
               void (*sent)(struct packet *packet))
{
    struct lane *const lane = lane_from(from);

    if (packet->due == 0)
        packet->due = clock_now();
    packet->arrive = sent;
    list_append(&lane->waiting, &packet->node);
    if (lane->waiting.length == 1)
        start_first(lane);
}

void port_update_rate(void)
{
    const uint64_t before = rate;

    rate = crawl ? crawl : card.settings.bandwidth;
    for (struct lane *lane = lanes; rate != before && lane < lanes + LANE_COUNT; lane++) {
        lane->free_at = clock_now();
        start_first(lane);
    }
}

void simcard_crawl(uint64_t bandwidth)
{
    INSIDE_CARD;

    crawl = bandwidth;
    port_update_rate();
}
