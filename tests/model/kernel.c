#include "tests/model/kernel.h"

#include "tests/model/verdict.h"

static void raise_edge(struct end *end)
{
    end->has_edge = end->stream != 0;
}

bool kernel_has_room(const struct world *world, int side)
{
    const struct wire *wire = &world->wire[side];

    return !world->is_reset && !wire->fin_is_sent &&
           wire->words.length < scenario.receive_buffer + scenario.send_buffer + wire->is_wide;
}

bool kernel_carry(struct world *world, int side)
{
    struct wire *wire = &world->wire[side];
    const bool has_word = wire->arrived < wire->words.length;

    if (world->is_reset || (has_word ? wire->arrived >= scenario.receive_buffer
                                     : !wire->fin_is_sent || wire->fin_has_arrived))
        return false;
    if (has_word && wire->reader_is_gone)
        kernel_reset(world, !side);
    else if (has_word)
        wire->arrived++;
    else
        wire->fin_has_arrived = true;
    raise_edge(&world->end[!side]);
    return true;
}

static void carry_if_fast(struct world *world, int side)
{
    while (!scenario.tcp_is_slow && kernel_carry(world, side))
        continue;
}

bool kernel_write(struct world *world, int side, uint8_t token)
{
    if (!kernel_has_room(world, side)) {
        world->wire[side].has_refused = true;
        return false;
    }
    queue_add(&world->wire[side].words, token);
    carry_if_fast(world, side);
    return true;
}

uint8_t kernel_read(struct world *world, int side)
{
    struct wire *wire = &world->wire[!side];
    const uint8_t token = queue_take(&wire->words);

    wire->arrived--;
    wire->read++;
    if (wire->has_refused)
        raise_edge(&world->end[!side]);
    wire->has_refused = false;
    carry_if_fast(world, !side);
    return token;
}

void kernel_send_fin(struct world *world, int side)
{
    world->wire[side].fin_is_sent = true;
    carry_if_fast(world, side);
}

void kernel_reset(struct world *world, int side)
{
    trace(" RST");
    world->is_reset = world->end[side].has_reset = true;
    world->wire[!side].arrived = 0;
    world->wire[!side].fin_has_arrived = false;
    raise_edge(&world->end[0]);
    raise_edge(&world->end[1]);
}

void kernel_close(struct world *world, int side, bool resets)
{
    world->wire[!side].reader_is_gone = true;
    if (resets || kernel_unread(world, side) > 0)
        kernel_reset(world, side);
    else
        kernel_send_fin(world, side);
}

void kernel_inspect(const struct world *world, int side, bool wants_head, struct tcp_input *input)
{
    const struct wire *wire = &world->wire[!side];

    memset(input, 0, sizeof *input);
    input->unread = wire->arrived * WORD;
    input->ended = world->is_reset || wire->fin_has_arrived;
    input->is_dead = world->is_reset || (input->ended && world->wire[side].fin_has_arrived);
    input->read = input->is_dead ? NOWHERE : wire->read * WORD;
    input->head_length = wants_head ? min_size(input->unread, INPUT_HEAD_SIZE) : 0;
    for (size_t at = 0; at < input->head_length; at += WORD) {
        const uint64_t word = token_to_word(wire->words.at[at / WORD]);

        memcpy(input->head + at, &word, WORD);
    }
}

void kernel_measure(const struct world *world, int side, struct tcp_output *output)
{
    const struct wire *wire = &world->wire[side];

    memset(output, 0, sizeof *output);
    output->state = world->is_reset ? OUTPUT_DEAD : wire->fin_is_sent ? OUTPUT_SHUT : OUTPUT_OPEN;
    if (output->state != OUTPUT_OPEN)
        return;
    output->written = (wire->read + wire->words.length) * WORD;
    output->unacknowledged = (wire->words.length - wire->arrived) * WORD;
}
