/*
 * Channels whose peer writes anything into the shared pages, and onto the doorbell, between any two
 * calls. Whatever the bytes then are, the offsets must keep their order, no copy may leave its
 * buffer or the mapping, every call must return, and the mapping must not outgrow its channels.
 */
#include "shm/doorbell.h"
#include "tests/fuzz/shm_input.h"
#include "tests/shm/pair.h"

#include <stdlib.h>

#define WINDOW 40000
#define PAIRS 6

/* The first pair stays open, and with it the peers. */
struct scene {
    struct input input;
    struct pair pairs[PAIRS];
    struct lane *lanes[2];
};

static void *field_of_end(struct shm_end *end, struct input *input)
{
    void *const fields[] = {&end->head.mark,
                            (char *)&end->head.mark + sizeof(uint32_t),
                            &end->head.place,
                            (char *)&end->head.place + sizeof(uint32_t),
                            &end->head.acknowledged,
                            end->head.recent,
                            &end->consumed,
                            &end->news,
                            &end->armed[SHM_INPUT],
                            &end->armed[SHM_ROOM],
                            &end->pulse,
                            &end->stage,
                            end->even_messages,
                            end->odd_messages,
                            end->message_types};

    return fields[input_take(input, 1) % COUNT_OF(fields)];
}

static void *field_of_header(struct shm_header *header, struct input *input)
{
    const size_t side = input_take(input, 1) % 2;
    struct shm_board *const board =
        &header->boards[input_take(input, 1) % (SHM_FIRST_LANE + 1)][side];
    void *const fields[] = {&header->used,
                            (char *)&header->used + sizeof(uint32_t),
                            &header->wanted,
                            &header->mapped[side],
                            &header->relays[side],
                            &board->is_armed,
                            board->summary,
                            board->ready,
                            &board->summary[input_take(input, 1) % COUNT_OF(board->summary)],
                            &board->ready[input_take(input, 1) % COUNT_OF(board->ready)]};

    return fields[input_take(input, 1) % COUNT_OF(fields)];
}

static void scribble(void *target, struct input *input)
{
    const size_t width = 1 + input_take(input, 1) % 4;
    uint32_t value;

    /* A small change to what is there passes more checks than a new value would. */
    memcpy(&value, target, sizeof value);
    value += (uint32_t)input_take(input, width) - 8;
    memcpy(target, &value, sizeof value);
}

/* A name counts only with a new byte, and few that are chosen blindly lie near the mapping. */
static void name_any_ring(struct shm_end *end, struct input *input)
{
    end->head.place = input_take(input, 2) % 8192 << 32;
    end->head.mark++;
}

static size_t take_length(struct input *input)
{
    const bool large = input_take(input, 1) % 2;

    return large ? input_take(input, 2) % (2 * WINDOW) : input_take(input, 1) % 64;
}

static void reclaim(struct channel *channel)
{
    const size_t length = (size_t)(channel->sent - channel->released);
    char *const kept = malloc(length + 1);

    REQUIRE(kept);
    channel->ops->reclaim(channel, channel->released, kept + length);
    free(kept);
}

/* Only such a buffer can travel in the head. */
static void move_in_one_piece(struct channel *channel, bool sends, size_t length)
{
    char *const bytes = calloc(length + !length, 1);

    REQUIRE(bytes);

    struct cursor cursor = cursor_of(bytes, length);

    REQUIRE((sends ? channel->ops->send(channel, &cursor)
                   : channel->ops->receive(channel, &cursor, CHANNEL_CONSUME)) <= length);
    free(bytes);
}

static void act(struct channel *channel, struct input *input)
{
    struct control_message message = {.type = CONTROL_OFFER};
    const uint64_t choice = input_take(input, 1);

    if (choice < 20)
        move_in_one_piece(channel, choice % 2, take_length(input));
    else if (choice < 90)
        channel->ops->progress(channel, (unsigned)choice % 16);
    else if (choice < 160)
        pattern_send(channel, take_length(input));
    else if (choice < 225)
        pattern_receive(channel, take_length(input), (enum channel_take)(choice % 3));
    else if (choice < 233)
        channel->ops->take_control(channel, &message);
    else if (choice < 241)
        channel->ops->post(channel, &message);
    else if (choice < 248)
        channel->ops->listen(channel, (unsigned)choice % 4, 1U << input_take(input, 1) % 5);
    else if (choice < 253)
        channel->ops->tidy(channel);
    else if (choice < 254)
        channel->peer->ops->inspect(channel->peer);
    else if (choice < 255)
        reclaim(channel);
    else
        channel->ops->fail(channel, REASON_STALL);
}

/* A stray copy might land in some other mapping, and no sanitizer would see it. */
static bool lies_in_a_segment(const struct shm_arena *arena, const struct shm_ring *ring)
{
    for (uint32_t i = 0; i < arena->mapped; i++) {
        const uintptr_t offset = (uintptr_t)ring->bytes - (uintptr_t)arena->segments[i];

        if (offset < arena->unit << i)
            return offset + shm_ring_size(ring) <= arena->unit << i;
    }
    return false;
}

static void act_and_check(struct channel *channel, struct input *input)
{
    const struct shm_channel *const shm = shm_of(channel);
    const struct channel before = *channel;

    act(channel, input);
    REQUIRE(lies_in_a_segment(&shm->peer->arena, &shm->in) &&
            lies_in_a_segment(&shm->peer->arena, &shm->out));
    REQUIRE(channel->arrived >= before.arrived && channel->consumed >= before.consumed);
    REQUIRE(channel->sent >= before.sent && channel->released >= before.released);
    REQUIRE(channel->consumed <= channel->arrived &&
            channel->arrived - channel->consumed <= WINDOW);
    REQUIRE(channel->released <= channel->sent && channel->sent - channel->released <= WINDOW);
    REQUIRE(!before.failure || channel->failure == before.failure);
    REQUIRE(!channel->writable ||
            (!channel->failure && channel->sent - channel->released < WINDOW));
}

/* The offer may be damaged on its way. */
static void reopen(struct scene *scene, struct pair *pair)
{
    if (pair->holders)
        pair_close(pair);
    *pair = pair_offer(&scene->pairs[0]);

    uint32_t *const fields[] = {&pair->offer.number, &pair->offer.block, &pair->offer.ticket};
    const size_t damaged = input_take(&scene->input, 1) % 16;

    if (damaged > 0 && damaged <= COUNT_OF(fields))
        scribble(fields[damaged - 1], &scene->input);
    pair_accept(pair);
}

static void use_lane(struct lane *lane)
{
    struct task *tasks[LANE_BATCH];

    for (size_t batches = 0; lane->ops->collect(lane, tasks) > 0; batches++)
        REQUIRE(batches < 2 * SHM_READY_WORDS);
    lane->ops->arm(lane);
}

static void say_anything(struct shm_peer *peer, struct input *input)
{
    const uint16_t type = input_take(input, 1) % 4;

    shm_doorbell_send(peer->doorbell, (struct shm_word){type, (uint16_t)input_take(input, 2)}, -1);
}

static void step(struct scene *scene)
{
    struct input *const input = &scene->input;
    const uint64_t choice = input_take(input, 1);
    const enum shm_side side = choice % 2;
    struct pair *const first = &scene->pairs[0];
    struct pair *const pair = &scene->pairs[input_take(input, 1) % PAIRS];
    struct channel **const end = side == SHM_CALLER ? &pair->caller : &pair->listener;

    if (choice >= 252 && pair->slot)
        name_any_ring(pair_end(pair, side), input);
    else if (choice >= 236 && pair->slot)
        scribble(field_of_end(pair_end(pair, side), input), input);
    else if (choice >= 220)
        scribble(field_of_header(first->peers[side]->arena.header, input), input);
    else if (choice >= 206)
        pair_keep_house(first);
    else if (choice >= 200)
        use_lane(scene->lanes[side]);
    else if (choice >= 196)
        say_anything(first->peers[side], input);
    else if (choice >= 188 && pair != first)
        pair_destroy_end(end);
    else if (*end)
        act_and_check(*end, input);
    else
        reopen(scene, pair);
}

static void check_bounds(const struct shm_peer *peer)
{
    const struct shm_arena *const arena = &peer->arena;

    REQUIRE(UINT64_C(1) << arena->mapped <= 16 * (PAIRS + 1));
    for (enum shm_kind kind = 0; kind < SHM_KINDS; kind++)
        for (uint32_t i = 0; i < arena->stocks[kind].count; i++)
            REQUIRE(shm_arena_find(arena, kind, arena->free[kind][i]));
}

static void play(void *argument)
{
    struct scene *const scene = argument;
    struct shm_peer *const *const peers = scene->pairs[0].peers;

    scene->pairs[0] = pair_open(WINDOW);
    for (size_t side = 0; side < 2; side++)
        scene->lanes[side] = peers[side]->peer.ops->open_lane(&peers[side]->peer, scene);
    while (scene->input.left > 0)
        step(scene);
    for (size_t side = 0; side < 2; side++) {
        check_bounds(peers[side]);
        scene->lanes[side]->ops->close(scene->lanes[side]);
    }
    for (size_t i = PAIRS; i-- > 0;)
        if (scene->pairs[i].holders)
            pair_close(&scene->pairs[i]);
    REQUIRE(count_ring_mappings() == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    on_service(play, &(struct scene){.input = {data, size}});
    return 0;
}
