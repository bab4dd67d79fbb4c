/*
 * A link whose peer writes anything into the control block between any two calls. Whatever the
 * bytes then are, the offsets must keep their order and no copy may leave its buffer.
 */
#include "tests/fuzz/shm_input.h"
#include "tests/shm/pair.h"

#include <stdlib.h>

#define WINDOW 6000

static void scribble(const struct pair *pair, struct input *input)
{
    struct shm_end *const end =
        pair_end(pair, input_take(input, 1) % 4 ? SHM_LISTENER : SHM_CALLER);
    void *const targets[] = {&end->head.mark,   (char *)&end->head.mark + sizeof(uint32_t),
                             &end->head.origin, &end->head.acknowledged,
                             &end->consumed,    &end->news,
                             &end->armed,       end->notes};
    void *const target = targets[input_take(input, 1) % COUNT_OF(targets)];
    const size_t width = 1 + input_take(input, 1) % 4;
    uint32_t value;

    /* A small change to what is there passes more checks than a new value would. */
    memcpy(&value, target, sizeof value);
    value += (uint32_t)input_take(input, width) - 8;
    memcpy(target, &value, sizeof value);
}

static size_t take_length(struct input *input)
{
    const bool large = input_take(input, 1) % 2;

    return large ? input_take(input, 2) % (2 * WINDOW) : input_take(input, 1) % 64;
}

static void reclaim(struct link *link)
{
    const size_t length = (size_t)(link->sent - link->released);
    char *const kept = malloc(length + 1);

    REQUIRE(kept);
    link->ops->reclaim(link, link->released, kept + length);
    free(kept);
}

static void take_a_short_cut(struct link *link, bool sends, size_t length)
{
    char *const bytes = calloc(length + !length, 1);

    REQUIRE(bytes);
    REQUIRE((sends ? link->ops->send_buffer(link, bytes, length)
                   : link->ops->receive_buffer(link, bytes, length)) <= length);
    free(bytes);
}

static void act(struct link *link, struct input *input)
{
    struct note note = {.type = NOTE_OFFER};
    const uint64_t choice = input_take(input, 1);

    if (choice < 20)
        take_a_short_cut(link, choice % 2, take_length(input));
    else if (choice < 90)
        link->ops->progress(link, (unsigned)choice % 16);
    else if (choice < 160)
        pattern_send(link, take_length(input));
    else if (choice < 225)
        pattern_receive(link, take_length(input), (enum link_take)(choice % 3));
    else if (choice < 233)
        link->ops->take_note(link, &note);
    else if (choice < 241)
        link->ops->post(link, &note);
    else if (choice < 248)
        link->ops->arm(link, (unsigned)choice % 4);
    else if (choice < 254)
        link->ops->drain(link);
    else if (choice < 255)
        reclaim(link);
    else
        link->ops->fail(link, REASON_STALL);
}

static void act_and_check(struct link *link, struct input *input)
{
    const struct link before = *link;

    act(link, input);
    REQUIRE(link->arrived >= before.arrived && link->consumed >= before.consumed);
    REQUIRE(link->sent >= before.sent && link->released >= before.released);
    REQUIRE(link->consumed <= link->arrived && link->arrived - link->consumed <= WINDOW);
    REQUIRE(link->released <= link->sent && link->sent - link->released <= WINDOW);
    REQUIRE(!before.failure || link->failure == before.failure);
    REQUIRE(!link->writable || (!link->failure && link->sent - link->released < WINDOW));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    struct pair pair = pair_open(WINDOW);

    while (input.left > 0) {
        const uint64_t choice = input_take(&input, 1);

        if (choice >= 232)
            scribble(&pair, &input);
        else
            act_and_check(choice % 2 ? pair.listener : pair.caller, &input);
    }
    pair_close(&pair);
    return 0;
}
