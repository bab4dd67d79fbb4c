/* The cable: it delays packets, and loses them after a cut. Time 0 means at once. */
#include "tests/simcard/card/card.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define HICCUP_ODDS 200
#define HICCUP_FACTOR 30

static struct list in_flight; /* by time */
static struct list spare;
static bool deaf_to[DEVICE_COUNT];
static pthread_cond_t earlier_packet = PTHREAD_COND_INITIALIZER;
static uint64_t alarm_time = NEVER;

static struct packet *packet_of(struct list_node *node)
{
    return node ? CONTAINER_OF(node, struct packet, node) : NULL;
}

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

static void *keep_time(void *unused)
{
    prctl(PR_SET_NAME, "simcard");
    prctl(PR_SET_TIMERSLACK, 1);
    card_enter();
    for (;;) {
        wire_advance();
        alarm_time = in_flight.first ? packet_of(in_flight.first)->due : NEVER;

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

static void insert_by_time(struct packet *packet)
{
    struct list later = {0};

    while (in_flight.last && packet_of(in_flight.last)->due > packet->due) {
        struct list_node *const node = in_flight.last;

        list_remove(&in_flight, node);
        list_append(&later, node);
    }
    list_append(&in_flight, &packet->node);
    while (later.last) {
        struct list_node *const node = later.last;

        list_remove(&later, node);
        list_append(&in_flight, node);
    }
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
    return packet && (packet->due == 0 || packet->due <= clock_now());
}

void wire_advance(void)
{
    while (is_due(packet_of(in_flight.first))) {
        struct packet *const packet = packet_of(in_flight.first);

        list_remove(&in_flight, &packet->node);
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

    if (cut == SIMCARD_NO_CUT || card.counters.cuts > 0)
        return;
    if (cut == SIMCARD_KILL) {
        card.counters.cuts = queue_pair_kill_all();
        return;
    }
    card.counters.cuts = 1;
    for (unsigned device = 0; device < DEVICE_COUNT; device++)
        deaf_to[device] = cut != SIMCARD_ONE_WAY || device == card.settings.cut_device;
    if (cut == SIMCARD_REMOVAL)
        device_remove(card.settings.cut_device);
}
