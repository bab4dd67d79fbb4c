/* Gets a connection onto its link, and checks what carried it: TCP would pass any other test. */
#define IN_HARNESS
#include "config/setting.h"
#include "tests/conformance/harness/stage.h"

#include <stdlib.h>
#include <unistd.h>

#define WARM_UP_SIZE 64
#define BRISK_ROUNDS 40

static const char *word_for(unsigned reason)
{
    return reason == REASON_NONE ? "none" : reason_word(reason);
}

struct record record_of(const struct end *end)
{
    struct record record = {0};
    socklen_t length = sizeof(record);

    if (getsockopt(end->fd, SOL_SHUNT, SHUNT_RECORD, &record, &length) != 0 && on_link())
        FAIL("Shunt has no record of descriptor %d", end->fd);
    return record;
}

void fail_with_record(const struct end *end, const char *problem)
{
    const struct record record = record_of(end);

    FAIL("%s: the %s end has carrier %d, sends on %d, receives on %d, reason %s (detail %u), "
         "%u shifts for %u expected; since the warm-up TCP sent %lld and received %lld",
         problem, record.accepted ? "accepting" : "connecting", record.carrier, record.sending_on,
         record.receiving_on, word_for(record.reason), record.detail, record.shifts, end->shifts,
         (long long)(record.sent[PATH_TCP] - end->tcp_sent),
         (long long)(record.received[PATH_TCP] - end->tcp_received));
}

bool has_shifted(const struct end *end)
{
    const struct record record = record_of(end);

    return record.sending_on == options.carrier && record.receiving_on == options.carrier;
}

bool is_warm(const struct end *end)
{
    return has_shifted(end) &&
           (!on_link() || !end->is_returning || record_of(end).shifts >= end->shifts);
}

bool has_gone_back(const struct end *end)
{
    const struct record record = record_of(end);

    return !on_link() || record.reason != REASON_NONE || record.shifts > end->shifts;
}

/* Cases give SHUNT_WINDOW in bytes. */
size_t window_size(void)
{
    static const struct settings defaults = SETTINGS_DEFAULTS;
    const char *setting = getenv("SHUNT_WINDOW");

    return setting ? strtoul(setting, NULL, 10) : defaults.window;
}

void expect_shifts(struct end *end, uint32_t least)
{
    end->shifts = least;
    end->is_returning = true;
    end->shifted = end->settled = false;
}

void allow_replay(struct end *writer, size_t unused)
{
    (void)unused;
    writer->may_replay = true;
}

/* Leaves the processors to the meeting once the connection counts as busy. */
static void pace(const struct end *end, unsigned round, int64_t since)
{
    if (now_ms() - since > patience_ms())
        fail_with_record(end, "no shift");
    if (round > BRISK_ROUNDS)
        nap_ms((int)min_size((round - BRISK_ROUNDS) / 4, 20));
}

static void end_warm_up(struct end *end)
{
    const struct record record = record_of(end);

    end->tcp_sent = record.sent[PATH_TCP];
    end->tcp_received = record.received[PATH_TCP];
    if (end->is_returning)
        end->shifts = record.shifts;
    end->is_returning = false;
    expect_link(end, 0);
}

void warm_up(struct pair pair)
{
    const int64_t since = now_ms();

    for (unsigned round = 0; !is_warm(pair.near) || !is_warm(pair.far); round++) {
        exchange(pair);
        pace(pair.near, round, since);
    }
    exchange(pair);
    end_warm_up(pair.near);
    end_warm_up(pair.far);
}

struct pair pair_after(int rounds, bool *shifted)
{
    const struct pair pair = cold_pair();

    trying("%d rounds", rounds);
    for (int i = 0; i < rounds && !*shifted; i++) {
        exchange(pair);
        nap_ms(i / 8);
        *shifted = has_shifted(pair.near) && has_shifted(pair.far);
    }
    pair.near->settled = pair.far->settled = true;
    return pair;
}

/* The follower reads `warm` between a round's two messages, while the leader cannot change it. */
void warm_up_leading(struct end *end, size_t unused)
{
    const int64_t since = now_ms();

    (void)unused;
    end->warm = false;
    for (unsigned round = 0; !end->warm; round++) {
        end->warm = other_end(end)->shifted && is_warm(end);
        put(end, WARM_UP_SIZE);
        get(end, WARM_UP_SIZE);
        pace(end, round, since);
    }
    end_warm_up(end);
}

void warm_up_following(struct end *end, size_t unused)
{
    (void)unused;
    for (bool last = false; !last;) {
        get(end, WARM_UP_SIZE);
        last = other_end(end)->warm;
        end->shifted = is_warm(end);
        put(end, WARM_UP_SIZE);
    }
    end_warm_up(end);
}

static uint64_t most_replayed_by(const struct end *writer)
{
    return writer->may_replay ? window_size() : 0;
}

static void expect_unbroken(const struct end *end, const struct record *record)
{
    if (record->reason != REASON_NONE)
        fail_with_record(end, "it went back");
    if (record->shifts != end->shifts)
        fail_with_record(end, "wrong count of shifts");
    if (record->sent[PATH_TCP] - end->tcp_sent > most_replayed_by(end) ||
        record->received[PATH_TCP] - end->tcp_received > most_replayed_by(other_end(end)))
        fail_with_record(end, "payload went by TCP");
}

void expect_link(struct end *end, size_t unused)
{
    const struct record record = record_of(end);

    (void)unused;
    if (record.carrier != options.carrier)
        fail_with_record(end, "wrong carrier");
    if (on_link() && record.shifts < end->shifts)
        fail_with_record(end, "too few shifts");
    if (on_link() && getenv(STALL_VARIABLE))
        expect_unbroken(end, &record);
}

void settle(struct end *end, size_t unused)
{
    if (!end->settled)
        expect_link(end, unused);
    end->settled = true;
}

void settle_all(void)
{
    for (struct end *end = stage->ends; end < stage->ends + stage->end_count; end++) {
        if (end->settled)
            continue;
        if (end->actor >= 0)
            tell(&stage->actors[end->actor], settle, 0);
        else
            settle(end, 0);
    }
}

static bool shows(const struct end *end, size_t reason)
{
    const struct record record = record_of(end);

    return record.reason == reason || record.shifts > end->shifts;
}

static void expect_outcome(struct end *end, enum carrier carrier, size_t reason)
{
    const int64_t since = now_ms();

    while (on_link() && !shows(end, reason)) {
        if (now_ms() - since > patience_ms())
            fail_with_record(end, word_for(reason));
        nap_ms(1);
    }
    if (record_of(end).carrier != carrier)
        fail_with_record(end, "wrong carrier");
    end->settled = other_end(end)->settled = true;
}

void expect_hand_back(struct end *end, size_t reason)
{
    expect_outcome(end, options.carrier, reason);
}

void expect_tcp(struct end *end, size_t reason)
{
    expect_outcome(end, CARRIER_TCP, reason);
    EQUAL(record_of(end).shifts, 0);
}

void close_end(struct end *end, size_t unused)
{
    settle(end, unused);
    MUST(close(end->fd));
}
