#include "tests/model/search.h"

#include "tests/model/moves.h"
#include "tests/model/pool.h"
#include "tests/model/promise.h"
#include "tests/model/verdict.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AT_REST UINT32_MAX

struct node {
    uint32_t parent;
    uint32_t next; /* by the first move that somebody is sure to make */
    uint32_t walk;
    uint8_t move; /* from the parent */
};

static struct pool worlds;
static struct node *nodes;

/* Of the world that was expanded last, by move; 0 for one that cannot be made. */
static uint32_t successors[UINT8_MAX];

static uint32_t reach(const struct world *world, uint32_t parent, unsigned move)
{
    const uint32_t count = worlds.count;
    const uint32_t number = pool_number(&worlds, world);

    if (number == count && (count & (count - 1)) == 0)
        nodes = resize_or_exit(nodes, (2 * (size_t)count + 1) * sizeof *nodes);
    if (number == count)
        nodes[number] = (struct node){parent, AT_REST, 0, (uint8_t)move};
    return number;
}

static void recall(struct world *world, uint32_t number)
{
    memset(world, 0, sizeof *world);
    memcpy(world, pool_item(&worlds, number), worlds.item_size);
}

static void print_move(uint32_t from, unsigned move)
{
    const char *fault = verdict.fault;
    struct world world;

    recall(&world, from);
    printf("%s %s:", move % 2 ? "        B" : "A", move_name(move));
    verdict.fault = NULL;
    move_make(&world, move);
    verdict.fault = fault;
    putchar('\n');
}

static void print_way(uint32_t to)
{
    uint32_t next = AT_REST;

    for (; to != 0; to = nodes[to].parent) {
        nodes[to].next = next;
        next = to;
    }
    verdict.is_tracing = true;
    for (; next != AT_REST; next = nodes[next].next)
        print_move(nodes[next].parent, nodes[next].move);
}

static void check_rest(const struct world *world, const bool is_busy[2])
{
    for (int side = 0; side < 2; side++)
        if (!is_busy[side])
            promise_check_alone(world, side);
    if (!is_busy[0] && !is_busy[1])
        promise_check_at_rest(world);
}

static bool expand(uint32_t number)
{
    struct world before, world;
    bool is_busy[2] = {false, false};

    recall(&before, number);
    memcpy(&world, &before, sizeof world);
    for (unsigned move = 0; move < move_count; move++) {
        successors[move] = 0;
        if (!move_make(&world, move))
            continue;
        if (verdict.fault) {
            print_way(number);
            print_move(number, move);
            return false;
        }

        const enum mover mover = move_mover(&before, move);
        const uint32_t reached = reach(&world, number, move);

        successors[move] = reached == number ? 0 : reached;
        if (mover != MOVER_NOBODY && nodes[number].next == AT_REST)
            nodes[number].next = reached;
        is_busy[move % 2] |= mover == MOVER_END || mover == MOVER_NETWORK;
        is_busy[1 - move % 2] |= mover == MOVER_OTHER_END || mover == MOVER_NETWORK;
        memcpy(&world, &before, sizeof world);
    }
    check_rest(&before, is_busy);
    if (verdict.fault)
        print_way(number);
    return !verdict.fault;
}

/* A walk that meets its own trail is a circle. One that meets an older trail ends as that did. */
static bool all_come_to_rest(void)
{
    for (uint32_t start = 0; start < worlds.count; start++) {
        uint32_t at = start;

        for (; at != AT_REST && nodes[at].walk == 0; at = nodes[at].next)
            nodes[at].walk = start + 1;
        if (!expect(at == AT_REST || nodes[at].walk != start + 1, "the ends never come to rest")) {
            print_way(at);
            return false;
        }
    }
    return true;
}

static void begin(void)
{
    struct world world;

    worlds.item_size = scenario.zero_copy ? sizeof world : offsetof(struct world, sdp);
    moves_begin(&world);
    reach(&world, 0, 0);
}

static bool conclude(void)
{
    if (verdict.fault || !all_come_to_rest()) {
        printf("fault: %s\n", verdict.fault);
        return false;
    }
    printf("states: %u\n", worlds.count);
    verdict_print();
    return true;
}

bool search(void)
{
    begin();
    for (uint32_t number = 0; !verdict.fault && number < worlds.count; number++)
        expand(number);
    return conclude();
}

static uint32_t choose(const unsigned *weights)
{
    uint32_t chosen = 0;
    unsigned total = 0;

    for (unsigned move = 0; move < move_count; move++)
        if (successors[move] && random() % (total += weights[move]) < weights[move])
            chosen = successors[move];
    return chosen;
}

/* Very uneven weights make for stopped ends and slow networks, and light ones for late events. */
static void walk(void)
{
    unsigned weights[UINT8_MAX];
    uint32_t at = 0;
    unsigned steps = 0;

    do {
        for (unsigned move = 0; steps % 32 == 0 && move < move_count; move++)
            weights[move] = 1U << random() % (move_is_event(move) ? 6 : 12);
        at = expand(at) ? choose(weights) : 0;
    } while (at != 0 && ++steps < 400);
}

bool search_at_random(unsigned walks)
{
    begin();
    while (!verdict.fault && walks-- > 0)
        walk();
    return conclude();
}
