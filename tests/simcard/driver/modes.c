/*
 * Each mode of zero copy takes the bytes that it should. Its keys reach what they advertise and no
 * more of the program's memory, from their own peer, until the call returns.
 */
#include "tests/simcard/driver/chunks.h"
#include "tests/simcard/driver/pour.h"

#define MOST_QUEUE_PAIRS 16

/* The card's lock guards what the tap changes. */
static uint32_t queue_pairs[MOST_QUEUE_PAIRS];
static size_t queue_pair_count;
static _Atomic unsigned probed[MODE_COUNT];

struct key {
    enum mode mode;
    uint32_t queue_pair, key;
    uint64_t address;
    uint32_t length;
};

static void note_queue_pair(uint32_t number)
{
    for (size_t i = 0; i < queue_pair_count; i++)
        if (queue_pairs[i] == number)
            return;
    EXPECT(queue_pair_count < MOST_QUEUE_PAIRS, "too many queue pairs");
    queue_pairs[queue_pair_count++] = number;
}

static bool reaches(const struct key *key, uint32_t queue_pair, uint64_t address)
{
    return simcard_reaches(queue_pair, key->key, address, 1, key->mode == MODE_WRITE);
}

static void probe_own_buffer(const struct key *key, const struct party *owner)
{
    const uint64_t offset = key->address - (uintptr_t)owner->buffer;

    EXPECT(offset < owner->length && key->length <= owner->length - offset,
           "an advert exceeds the call");
    EXPECT(!reaches(key, key->queue_pair, key->address - 1) &&
               !reaches(key, key->queue_pair, key->address + key->length),
           "a key reaches too far");
    EXPECT(simcard_exposed(owner->buffer - POUR_MARGIN, POUR_MARGIN) == 0 &&
               simcard_exposed(owner->buffer + owner->length, POUR_MARGIN) == 0,
           "memory beside the buffer is exposed");
}

static void probe(const struct key *key)
{
    /* An advert that was withdrawn while on its way proves nothing. */
    if (!reaches(key, key->queue_pair, key->address))
        return;
    if (key->mode == MODE_LENT)
        EXPECT(!reaches(key, key->queue_pair, (uintptr_t)pour.writer.buffer),
               "the key of a copy reaches the original");
    else
        probe_own_buffer(key, key->mode == MODE_READ ? &pour.writer : &pour.reader);
    EXPECT(!simcard_reaches(key->queue_pair, key->key, key->address, 1, key->mode != MODE_WRITE),
           "a key serves for both reading and writing");
    EXPECT(queue_pair_count == 2 * SIDES, "both links should have been seen");
    for (size_t i = 0; i < queue_pair_count; i++)
        EXPECT(queue_pairs[i] == key->queue_pair || !reaches(key, queue_pairs[i], key->address),
               "a key works on another link");
    probed[key->mode]++;
}

static void inspect(struct simcard_message *message)
{
    note_queue_pair(message->from);
    EACH_CHUNK (chunk, message) {
        const struct avail *const body = chunk_body(chunk);
        const enum mode mode = chunk->mid == MID_SINK_AVAIL ? MODE_WRITE
                               : chunk->flags & CHUNK_LENT  ? MODE_LENT
                                                            : MODE_READ;

        if (chunk->mid == MID_SRC_AVAIL || chunk->mid == MID_SINK_AVAIL)
            probe(&(struct key){mode, message->from, be32toh(body->key), be64toh(body->address),
                                be32toh(body->length)});
    }
}

static void name_calls(const struct caller *caller)
{
    static const char *const styles[] = {"blocking", "poll", "edges"};
    const char *const mode = pour_mode_name(pour.mode);

    trial_saw("%s-by-%s", mode, caller_name(caller));
    trial_saw("%s-%s-%s", mode, caller->writes ? "writer" : "reader", styles[caller->style]);
}

void run_modes(void)
{
    struct connection *const neighbour = connection_open_elsewhere();
    const enum mode mode = pour_choice(trial.seed, MODE_COUNT);

    connection_shift(neighbour);
    pour_plan(mode);
    name_calls(&pour.writer.caller);
    name_calls(&pour.reader.caller);
    simcard_tap(inspect);
    connection_exchange(neighbour);
    connection_exchange(pour.connection);
    pour_begin();
    pour_until_in_mode();
    EXPECT(probed[mode] > 0, "no key was tried");
    EXPECT(mode != MODE_LENT || probed[MODE_WRITE] == 0, "a buffer was offered in vain");
    EXPECT(mode == MODE_LENT || (simcard_count().binds > 0) == pour_has_windows(),
           "windows are not used where the card has them, and only there");
    trial_saw("%s-on-%s", pour_mode_name(mode), trial.card.profile);
    pour_finish();
    connection_close(neighbour);
}
