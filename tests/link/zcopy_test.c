/* Loans: adverts, fetches, and every way in which they end. */
#include "config/config.h"
#include "tests/link/fixture.h"

#include <stdlib.h>

static struct loan lent;
static struct loan fetched;
static char buffer[2 * MIB];

static void lend(struct end *end, struct loan *loan, size_t length)
{
    *loan = (struct loan){.base = (char *)flow_bytes(LOOK(end, link->sent)), .length = length};
    CU_ASSERT_FATAL(CALL(end, lend, loan));
}

static void fetch(size_t length)
{
    const uint64_t offset = LOOK(&b, link->consumed);

    fetched = (struct loan){.base = buffer, .length = length};
    CU_ASSERT_FATAL(CALL(&b, fetch, &fetched));
    CU_ASSERT_FATAL(AWAIT(&b, LINK_IN, !fetched.open));
    CU_ASSERT_EQUAL(fetched.done, length);
    CU_ASSERT(memcmp(buffer, flow_bytes(offset), length) == 0);
}

static void large_writes_go_by_loan(void)
{
    struct flow writer = {.end = &a, .to_send = 9 * MIB, .write_size = 3 * MIB};
    struct flow reader = {.end = &b, .to_receive = 9 * MIB, .read_size = MIB};

    open_link();
    CU_ASSERT(flows_run(&writer, &reader));
    CU_ASSERT(reader.fetched > 6 * MIB);
    CU_ASSERT_EQUAL(writer.lent, reader.fetched + writer.adverts);
    close_sound_link();
}

static void small_reads_meet_few_adverts(void)
{
    struct flow writer = {.end = &a, .to_send = 16 * MIB, .write_size = MIB};
    struct flow reader = {.end = &b, .to_receive = 16 * MIB, .read_size = 16 * KIB};

    open_link();
    CU_ASSERT(flows_run(&writer, &reader));
    CU_ASSERT_EQUAL(reader.fetched, 0);
    CU_ASSERT(writer.adverts >= 1 && writer.adverts <= 6);
    close_sound_link();
}

static void a_loan_ends_when_nobody_reads(void)
{
    open_link();
    lend(&a, &lent, MIB);
    CU_ASSERT_FALSE(LOOK(&a, link->writable));
    CU_ASSERT(AWAIT(&a, LINK_OUT, !lent.open));
    CU_ASSERT_EQUAL(lent.done, 1);
    CU_ASSERT_EQUAL(LOOK(&b, link->advertised), 0);
    CU_ASSERT_EQUAL(send_some(&a, 5000), 5000);
    CU_ASSERT(take_exactly(&b, 5001, LINK_CONSUME));
    close_sound_link();
}

static void crossing_loans_both_end(void)
{
    struct loan other;

    open_link();
    end_stop(&b, true);
    lend(&a, &lent, MIB);
    lend(&b, &other, MIB);
    end_stop(&b, false);
    CU_ASSERT(AWAIT(&a, LINK_OUT, !lent.open && link->writable));
    CU_ASSERT(AWAIT(&b, LINK_OUT, !other.open && link->writable));
    close_sound_link();
}

static void a_recalled_loan_counts_what_was_read(void)
{
    open_link();
    end_stop(&a, true); /* so that its patience does not run out on a slow machine */
    lend(&a, &lent, MIB);
    CU_ASSERT(take_exactly(&b, 1, LINK_CONSUME));
    fetch(300 * KIB);
    CALL(&a, recall);
    CU_ASSERT(AWAIT(&a, LINK_OUT, !lent.open));
    end_stop(&a, false);
    CU_ASSERT_EQUAL(lent.done, 300 * KIB + 1);
    CU_ASSERT_EQUAL(LOOK(&a, link->released), lent.done);
    CU_ASSERT_EQUAL(send_some(&a, 100), 100);
    CU_ASSERT(take_exactly(&b, 100, LINK_CONSUME));
    close_sound_link();
}

static void a_recall_from_a_stopped_peer_ends_the_link(void)
{
    open_link();
    end_stop(&b, true);
    CU_ASSERT_EQUAL(send_some(&a, 1000), 1000);
    lend(&a, &lent, MIB);
    CALL(&a, recall);
    CU_ASSERT(AWAIT(&a, LINK_OUT, link->failure == REASON_LINK_FAILED));
    CU_ASSERT_EQUAL(LOOK(&a, link_extent(link)), MIB + 1000);
    CALL(&a, reclaim, 0, buffer + MIB + 1000);
    CU_ASSERT(!lent.open && lent.done == MIB);
    CU_ASSERT(memcmp(buffer, flow_bytes(0), MIB + 1000) == 0);
    close_link();
}

static void late_answers_after_a_reclaim_do_no_harm(void)
{
    open_link();
    end_stop(&a, true);
    lend(&a, &lent, MIB);
    CU_ASSERT(take_exactly(&b, 1, LINK_CONSUME));
    fetch(200 * KIB);
    CALL(&b, decline);
    CALL(&a, reclaim, 200 * KIB + 1, buffer + MIB - 200 * KIB - 1);
    CU_ASSERT(memcmp(buffer, flow_bytes(200 * KIB + 1), MIB - 200 * KIB - 1) == 0);
    end_stop(&a, false);
    CU_ASSERT_EQUAL(send_some(&b, 10), 10);
    CU_ASSERT(take_exactly(&a, 10, LINK_CONSUME));
    post(&a, NOTE_RESUMED, 1);
    CU_ASSERT(next_note_is(&b, NOTE_RESUMED, 1));
    CU_ASSERT_EQUAL(LOOK(&a, link->sent), MIB);
    close_sound_link();
}

static void a_fetch_ends_when_the_writer_goes(void)
{
    open_link();
    end_stop(&a, true);
    lend(&a, &lent, MIB);
    CU_ASSERT(take_exactly(&b, 1, LINK_CONSUME));
    end_stop(&b, true);
    CALL(&a, fail, REASON_LINK_FAILED);
    CALL(&a, reclaim, 0, NULL);
    fetched = (struct loan){.base = buffer, .length = MIB};
    CU_ASSERT(CALL(&b, fetch, &fetched));
    end_stop(&b, false);
    CU_ASSERT(AWAIT(&b, LINK_IN, !fetched.open && link->failure == REASON_LINK_FAILED));
    CU_ASSERT(fetched.done == 0 && LOOK(&b, link->consumed) == 1);
    close_link();
}

/* LINK_SEEDS says how many runs to make. */
static void random_sizes_arrive_whole_both_ways(void)
{
    static const uint64_t windows[] = {256 * KIB, 16 * KIB, 100000, MIB};
    const struct settings usual = settings;
    const char *const seeds = getenv("LINK_SEEDS");

    for (uint64_t seed = 0; seed < (seeds ? strtoul(seeds, NULL, 10) : 4); seed++) {
        struct flow one = {.end = &a, .seed = seed, .to_send = 4 * MIB, .to_receive = 3 * MIB};
        struct flow other = {.end = &b, .seed = ~seed, .to_send = 3 * MIB, .to_receive = 4 * MIB};

        settings.window = windows[seed % COUNT_OF(windows)];
        settings.zcopy_threshold = seed % 3 == 1 ? 4 * KIB : usual.zcopy_threshold;
        open_link();
        CU_ASSERT(flows_run(&one, &other));
        close_sound_link();
    }
    settings = usual;
}

UNIT_MAIN(TEST(large_writes_go_by_loan), TEST(small_reads_meet_few_adverts),
          TEST(a_loan_ends_when_nobody_reads), TEST(crossing_loans_both_end),
          TEST(a_recalled_loan_counts_what_was_read),
          TEST(a_recall_from_a_stopped_peer_ends_the_link),
          TEST(late_answers_after_a_reclaim_do_no_harm), TEST(a_fetch_ends_when_the_writer_goes),
          TEST(random_sizes_arrive_whole_both_ways))
