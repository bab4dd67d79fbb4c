/* What is registered when, and when zero copy is not worth a registration. */
#include "tests/simcard/driver/pour.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define BUFFER ((size_t)256 << 10)
#define STRETCH 8

/* Together they exceed the limit on locked memory. */
#define RING_BUFFER ((size_t)1 << 20)
#define RING_LENGTH 9

#define SMALL_BUFFER ((size_t)64 << 10)
#define LONG_STRETCH 64

/* Over twice as many registrations as it takes to find that they do not pay. */
#define STRETCHES_TO_LEARN 12

void prepare_reuse(uint64_t seed)
{
    (void)seed;
    trial_set_number("SHUNT_ZCOPY_THRESHOLD", SMALL_BUFFER);
}

/* Whether its side of the mode needs no remote key, or can have one from a window. */
static bool can_be_cached(const struct party *party)
{
    if (party == &pour.writer)
        return pour.mode == MODE_WRITE || (pour.mode == MODE_READ && pour_has_windows());
    return pour.mode == MODE_WRITE ? pour_has_windows() : !trial.card.iwarp;
}

static void begin_with_own_buffers(enum mode mode, size_t length)
{
    pour_plan(mode);
    pour_make_plain(length);
    pour.writer.buffer = pour_map(length);
    pour.reader.buffer = pour_map(length);
}

static bool is_registered_since(const struct party *party, uint64_t count)
{
    const struct simcard_pins pins = simcard_pins_in(party->buffer, party->length);

    return can_be_cached(party) && (pins.bytes == 0 || pins.latest > count);
}

/* Any page fault empties the cache, so the first stretches may not do. */
static void await_stretch_without_registration(const struct party *party)
{
    trial.step = "waiting for the buffer to stay registered";
    for (bool is_settled = false; !is_settled;) {
        const uint64_t before = simcard_count().registrations;

        is_settled =
            pour_went_by_mode(pour_stretch(STRETCH)) && !is_registered_since(party, before);
    }
}

static void map_over(uint8_t *pages, size_t length)
{
    EXPECT(PLAIN(syscall)(SYS_mmap, pages, length, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1,
                          0) == (long)pages,
           "mmap: %s", strerror(errno));
}

static void discard(uint8_t *pages, size_t length)
{
    EXPECT(madvise(pages, length, MADV_DONTNEED) == 0, "madvise: %s", strerror(errno));
}

static uint8_t *spare_pages;

/* Pages that exist already come with no fault. */
static void move_over(uint8_t *pages, size_t length)
{
    EXPECT(PLAIN(mremap)(spare_pages, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, pages) ==
               pages,
           "mremap: %s", strerror(errno));
}

static const struct change {
    const char *name;
    void (*make)(uint8_t *pages, size_t length);
} changes[] = {{"mapped-over", map_over}, {"discarded", discard}, {"moved-over", move_over}},
  *change;

static void replace_pages(struct party *party)
{
    const size_t length = trial.seed % 2 ? party->length : (size_t)getpagesize();

    change->make(party->buffer, length);
    simcard_replace_pages(party->buffer, length);
    party->before_call = NULL;
}

static void replace_pages_of(struct party *party)
{
    trial_renew_patience();
    spare_pages = pour_map(party->length);
    await_stretch_without_registration(party);
    party->before_call = replace_pages;
    while (party->before_call)
        pour_stretch(1);
    pour_until_in_mode();
}

static bool is_pinned(const uint8_t *buffer, size_t length)
{
    return simcard_pins_in(buffer, length).bytes > 0;
}

void run_reuse(void)
{
    begin_with_own_buffers(pour_choice(trial.seed, MODE_COUNT), 2 * BUFFER);
    change = &changes[pour_choice(trial.seed, MODE_COUNT * COUNT_OF(changes)) / MODE_COUNT];
    pour_begin();
    replace_pages_of(&pour.writer);
    replace_pages_of(&pour.reader);
    if (can_be_cached(&pour.writer))
        trial_saw("%s-writer-%s", pour_mode_name(pour.mode), change->name);
    if (can_be_cached(&pour.reader))
        trial_saw("%s-reader-%s", pour_mode_name(pour.mode), change->name);
    AWAIT("waiting for idle buffers to be dropped",
          !is_pinned(pour.writer.buffer, pour.writer.length) &&
              !is_pinned(pour.reader.buffer, pour.reader.length));
    pour_finish();
}

static uint8_t *rings[2];

static void turn_ring(struct party *party)
{
    uint8_t *const ring = rings[party == &pour.reader];

    party->buffer =
        ring + (size_t)(party->buffer + RING_BUFFER - ring) % (RING_LENGTH * RING_BUFFER);
}

static size_t pinned_in_rings(void)
{
    return simcard_pins_in(rings[0], RING_LENGTH * RING_BUFFER).bytes +
           simcard_pins_in(rings[1], RING_LENGTH * RING_BUFFER).bytes;
}

/* trial_end() checks that the program's share of the limit has stayed free. */
void run_budget(void)
{
    pour_plan(trial.card.iwarp && !pour_has_windows() ? MODE_WRITE : MODE_READ);
    pour_make_plain(RING_BUFFER);
    pour.writer.buffer = rings[0] = pour_map(RING_LENGTH * RING_BUFFER);
    pour.reader.buffer = rings[1] = pour_map(RING_LENGTH * RING_BUFFER);
    pour.writer.before_call = pour.reader.before_call = turn_ring;
    pour_begin();
    trial.step = "filling the cache";
    while (!pour_went_by_mode(pour_stretch(RING_LENGTH)) || pinned_in_rings() <= 2 * RING_BUFFER)
        continue;

    struct connection *const newcomer = connection_open_elsewhere();

    while (!connection_warm(newcomer))
        pour_stretch(1);
    connection_expect_rdma(newcomer, REASON_NONE);
    AWAIT("waiting for idle buffers to be dropped", pinned_in_rings() == 0);
    connection_close(newcomer);
    pour_finish();
}

static const struct choice {
    const char *name;
    const char *threshold;
    bool is_reused;
    bool is_ever_zcopy, stays_zcopy;
} choices[] = {
    {"fresh-come-to-be-copied", NULL, .is_ever_zcopy = true},
    {"threshold-met", "65536", .is_ever_zcopy = true, .stays_zcopy = true},
    {"threshold-missed", "65537", .is_reused = true},
    {"threshold-0", "0", .is_reused = true},
};

static const struct choice *choice_for(uint64_t seed)
{
    return &choices[pour_choice(seed, COUNT_OF(choices))];
}

void prepare_costs(uint64_t seed)
{
    if (choice_for(seed)->threshold)
        setenv("SHUNT_ZCOPY_THRESHOLD", choice_for(seed)->threshold, 1);
}

static void map_anew(struct party *party)
{
    munmap(party->buffer - POUR_MARGIN, party->length + 2 * POUR_MARGIN);
    party->buffer = pour_map(party->length);
}

static bool is_mostly_copied(struct tally tally)
{
    return tally.sent_by_zcopy + tally.received_by_zcopy <= tally.bytes / 8;
}

/* A busy machine has bytes copied too, but not for so many stretches in a row. */
static void await_copying(void)
{
    trial.step = "waiting for the buffers to be copied";
    for (unsigned in_a_row = 0; in_a_row < 3;)
        in_a_row = is_mostly_copied(pour_stretch(LONG_STRETCH)) ? in_a_row + 1 : 0;
}

void run_costs(void)
{
    const struct choice *const choice = choice_for(trial.seed);

    trial.card.registration_cost = true;
    trial.card.delay = 0;
    simcard_configure(&trial.card);
    trial_saw("%s", choice->name);
    begin_with_own_buffers(MODE_READ, SMALL_BUFFER);
    pour.writer.before_call = pour.reader.before_call = choice->is_reused ? NULL : map_anew;
    pour_begin();
    if (choice->stays_zcopy) {
        pour_stretch(STRETCHES_TO_LEARN * LONG_STRETCH);
        while (!pour_went_by_mode(pour_stretch(LONG_STRETCH)))
            continue;
    } else if (choice->is_ever_zcopy) {
        trial.step = "waiting for zero copy to be tried";
        while (pour_stretch(1).sent_by_zcopy == 0)
            continue;
        await_copying();
    } else {
        const struct tally tally = pour_stretch(LONG_STRETCH);

        EXPECT(tally.sent_by_zcopy + tally.received_by_zcopy == 0, "the threshold is not obeyed");
    }
    pour_finish();
}
