/* The cable: it delays packets, and loses them after a cut. Time 0 means at once. */
#include "tests/simcard/card/card.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define HICCUP_ODDS 200
#define HICCUP_FACTOR 30

static struct packet **in_flight; /* a binary heap, by time and then in order of sending */
static size_t in_flight_count, in_flight_room;
static struct list spare;
static bool is_cut;
static bool deaf_to[DEVICE_COUNT];
static pthread_cond_t earlier_packet = PTHREAD_COND_INITIALIZER;
static uint64_t alarm_time = NEVER;

/* Packets are reused, so that a steady stream allocates nothing. */
struct packet *packet_new(const void *bytes, uint32_t length)
{
    struct packet *const packet = spare.last ? packet_of(spare.last) : allocate(sizeof *packet);

    list_remove(&spare, &packet->node);
    if (packet->capacity < length) {
        free(packet->bytes);
        packet->bytes = allocate(length);
        packet->capacity = length;
    }
    *packet =
        (struct packet){.bytes = packet->bytes, .capacity = packet->capacity, .length = length};
    if (bytes && length > 0)
        memcpy(packet->bytes, bytes, length);
    return packet;
}

void packet_discard(struct packet *packet)
{
    list_append(&spare, &packet->node);
}

struct packet *packet_take(struct list *packets)
{
    struct packet *const packet = packet_of(packets->first);

    if (packet)
        list_remove(packets, &packet->node);
    return packet;
}

uint64_t wire_time(uint64_t after)
{
    uint64_t longest = card.settings.delay;

    if (longest == 0)
        return after;
    if (chance_one_in(&card.chance, HICCUP_ODDS))
        longest *= HICCUP_FACTOR;

    const uint64_t due = clock_now() + chance_below(&card.chance, longest);

    return due > after ? due : after;
}

uint64_t wire_crossing(const struct packet *packet, uint64_t after)
{
    if (card.settings.round_trip == 0)
        return wire_time(after);

    const uint64_t entered = packet->due ? packet->due : clock_now();

    return wire_time(MAX(after, entered + card.settings.round_trip / 2));
}

static bool precedes(const struct packet *one, const struct packet *other)
{
    return one->due != other->due ? one->due < other->due : one->serial < other->serial;
}

static void insert_by_time(struct packet *packet)
{
    static uint64_t serial;
    size_t at = in_flight_count++;

    if (at == in_flight_room) {
        in_flight_room = 2 * at + 1;
        in_flight = reallocarray(in_flight, in_flight_room, sizeof(struct packet *));
        REQUIRE(in_flight, "out of memory");
    }
    packet->serial = serial++;
    for (; at > 0 && precedes(packet, in_flight[(at - 1) / 2]); at = (at - 1) / 2)
        in_flight[at] = in_flight[(at - 1) / 2];
    in_flight[at] = packet;
}

static struct packet *take_earliest(void)
{
    struct packet *const earliest = in_flight[0];
    struct packet *const last = in_flight[--in_flight_count];
    size_t at = 0;

    for (size_t child = 1; child < in_flight_count; at = child, child = 2 * child + 1) {
        child += child + 1 < in_flight_count && precedes(in_flight[child + 1], in_flight[child]);
        if (precedes(last, in_flight[child]))
            break;
        in_flight[at] = in_flight[child];
    }
    in_flight[at] = last;
    return earliest;
}

static void *keep_time(void *unused)
{
    prctl(PR_SET_NAME, "simcard");
    prctl(PR_SET_TIMERSLACK, 1);
    card_enter();
    for (;;) {
        wire_advance();
        alarm_time = in_flight_count > 0 ? in_flight[0]->due : NEVER;

        const struct timespec until = {(time_t)(alarm_time / SECOND), (long)(alarm_time % SECOND)};

        pthread_cond_clockwait(&earlier_packet, &card.lock, CLOCK_MONOTONIC, &until);
    }
    return unused;
}

static void start_clock(void)
{
    static bool started;
    sigset_t all, before;
    pthread_t thread;

    if (started)
        return;
    started = true;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    REQUIRE(pthread_create(&thread, NULL, keep_time, NULL) == 0, "cannot start the card's thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
}

void wire_send(struct packet *packet, uint64_t due, void (*arrive)(struct packet *packet))
{
    packet->due = due;
    packet->arrive = arrive;
    insert_by_time(packet);
    if (due != 0 && due < alarm_time) {
        alarm_time = due;
        start_clock();
        pthread_cond_signal(&earlier_packet);
    }
}

static bool is_due(const struct packet *packet)
{
    return packet->due == 0 || packet->due <= clock_now();
}

void wire_advance(void)
{
    while (in_flight_count > 0 && is_due(in_flight[0])) {
        struct packet *const packet = take_earliest();

        if (card.counters.packets++ >= card.settings.cut_after && card.settings.cut)
            simcard_cut();
        packet->arrive(packet);
    }
}

bool wire_carries(const struct ibv_context *from)
{
    return !deaf_to[device_index(from)];
}

void simcard_cut(void)
{
    INSIDE_CARD;
    const enum simcard_cut cut = card.settings.cut;

    if (cut == SIMCARD_NO_CUT || is_cut)
        return;
    if (cut == SIMCARD_KILL) {
        is_cut = queue_pair_kill_all();
        card.counters.cuts += is_cut;
        return;
    }
    is_cut = true;
    card.counters.cuts++;
    for (unsigned device = 0; device < DEVICE_COUNT; device++)
        deaf_to[device] = cut != SIMCARD_ONE_WAY || device == card.settings.cut_device;
    if (cut == SIMCARD_REMOVAL)
        device_remove(card.settings.cut_device);
}

void simcard_fail_over(unsigned device)
{
    INSIDE_CARD;

    card.counters.failovers++;
    queue_pair_sever_all(device);
    cm_change_address(device);
}

void simcard_mend(void)
{
    INSIDE_CARD;

    is_cut = false;
    memset(deaf_to, 0, sizeof deaf_to);
    queue_pair_strand_losers();
}
