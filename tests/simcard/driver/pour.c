#include "tests/simcard/driver/pour.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#define PROFILE_CYCLE 11
#define STRETCH 4
#define MOST_THRESHOLD 65536

struct pour pour;

static uint64_t sent_by_tcp;

const char *pour_mode_name(enum mode mode)
{
    static const char *const names[] = {"read", "write", "lent"};

    return names[mode];
}

unsigned pour_choice(uint64_t seed, unsigned count)
{
    return seed / PROFILE_CYCLE % count;
}

bool pour_has_windows(void)
{
    return trial.card.windows == SIMCARD_HAS_WINDOWS;
}

uint8_t *pour_map(size_t length)
{
    uint8_t *const memory = mmap(NULL, length + 2 * POUR_MARGIN, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    EXPECT(memory != MAP_FAILED, "mmap: %s", strerror(errno));
    return memory + POUR_MARGIN;
}

static struct caller pick_caller(struct end *end, bool writes, bool blocks)
{
    struct caller caller = {.end = end, .writes = writes};

    caller.style = blocks ? BLOCKING : POLLING + chance_below(&trial.chance, 2);
    caller.way = chance_below(&trial.chance, WAY_FILE);
    caller.is_framed = chance_one_in(&trial.chance, 2);
    return caller;
}

static uint64_t threshold_for(uint64_t seed)
{
    return MIN(tuning_pick(seed).zcopy_threshold, MOST_THRESHOLD);
}

void prepare_pour(uint64_t seed)
{
    trial_set_number("SHUNT_ZCOPY_THRESHOLD", threshold_for(seed));
}

/* A writer that does not block must be cut short, and what is left at last may be copied. */
static size_t pick_length(void)
{
    return MAX(8 * threshold_for(trial.seed), 2 * tuning_pick(trial.seed).window) +
           chance_scale(&trial.chance, 18);
}

void pour_plan(enum mode mode)
{
    struct connection *const connection = connection_open(NEITHER);
    struct end *const from = &connection->ends[chance_below(&trial.chance, 2)];
    const bool sends_file = mode == MODE_LENT && chance_one_in(&trial.chance, 3);
    const bool is_free = mode == MODE_READ || sends_file;

    pour.mode = mode;
    pour.connection = connection;
    pour.writer.caller = pick_caller(
        from, true, mode == MODE_READ || (sends_file && chance_one_in(&trial.chance, 2)));
    pour.reader.caller = pick_caller(
        from->peer, false, mode == MODE_WRITE || (is_free && chance_one_in(&trial.chance, 2)));
    if (sends_file)
        pour.writer.caller.way = WAY_FILE;
    /* Only the start of a read can be offered. */
    pour.reader.caller.is_framed &= mode != MODE_WRITE;
    pour.writer.length = pick_length();
    pour.reader.length = pick_length();
    connection_shift(connection);
    sent_by_tcp = connection_sent_by(connection, PATH_TCP);
}

void pour_make_plain(size_t length)
{
    const bool sends_file = pour.writer.caller.way == WAY_FILE;

    pour.writer.caller.way = sends_file ? WAY_FILE : WAY_PLAIN;
    pour.reader.caller.way = WAY_PLAIN;
    pour.writer.length = pour.reader.length = length;
}

static void load(struct party *party)
{
    void (*const before_call)(struct party *) = party->before_call;

    if (before_call)
        before_call(party);
    caller_load(&party->caller, party->buffer, party->length);
}

static ssize_t move_some(struct party *party)
{
    for (;;) {
        const ssize_t count = caller_try(&party->caller, 0);

        if (count >= 0)
            return count;
        if (errno != EAGAIN && errno != EINTR) {
            party->error = errno;
            return count;
        }
        if (errno == EAGAIN && party->caller.style != BLOCKING)
            caller_wait(&party->caller);
    }
}

static bool expects_more(const struct end *reader)
{
    return pour.reads_past_end && (!pour.writer.is_done || reader->received < reader->peer->sent);
}

static void *drink(void *unused)
{
    struct party *const reader = &pour.reader;
    ssize_t count;

    do {
        load(reader);
        count = move_some(reader);
        if (count == 0 && pour.reads_past_end)
            usleep(200);
    } while (count > 0 || (count == 0 && expects_more(reader->caller.end)));
    reader->is_done = true;
    return unused;
}

static void open_party(struct party *party)
{
    struct caller *const caller = &party->caller;

    if (!party->buffer)
        party->buffer = pour_map(party->length + POUR_MARGIN) + chance_below(&trial.chance, 4096);
    if (caller->style != BLOCKING)
        EXPECT(fcntl(caller->end->fd, F_SETFL, O_NONBLOCK) == 0, "fcntl: %s", strerror(errno));
    caller_open(caller);
}

void pour_begin(void)
{
    open_party(&pour.writer);
    open_party(&pour.reader);
    pour.writer.thread = pthread_self();
    EXPECT(pthread_create(&pour.reader.thread, NULL, drink, NULL) == 0, "no thread");
}

bool pour_once(void)
{
    struct party *const writer = &pour.writer;

    load(writer);
    while (writer->caller.left > 0 && move_some(writer) > 0)
        continue;
    return writer->caller.left == 0;
}

static struct tally count_all(void)
{
    struct end *const writer = pour.writer.caller.end;
    const struct simcard_counters card = simcard_count();

    return (struct tally){writer->sent, end_record(writer).sent[PATH_ZCOPY],
                          end_record(writer->peer).received[PATH_ZCOPY], card.read_bytes,
                          card.written_bytes};
}

struct tally pour_stretch(unsigned count)
{
    const struct end *const writer = pour.writer.caller.end;
    const struct tally before = count_all();

    for (unsigned i = 0; i < count; i++)
        EXPECT(pour_once(), "%s: %s", caller_name(&pour.writer.caller), strerror(errno));
    AWAIT(trial.step, writer->peer->received == writer->sent || pour.reader.is_done);
    EXPECT(!pour.reader.is_done, "the reader has ended: %s", strerror(pour.reader.error));

    const struct tally after = count_all();

    return (struct tally){after.bytes - before.bytes, after.sent_by_zcopy - before.sent_by_zcopy,
                          after.received_by_zcopy - before.received_by_zcopy,
                          after.read - before.read, after.written - before.written};
}

/*
 * A writer that is ahead of the reader's offer lends the first window of each buffer, up to half of
 * it. A vector's small piece, or the small rest of one, ends an offer and has more lent.
 */
static uint64_t least_written(struct tally tally)
{
    return tally.bytes / (pour.writer.caller.way == WAY_PLAIN ? 3 : 16);
}

bool pour_went_by_mode(struct tally tally)
{
    const uint64_t most = tally.bytes * 4 / 5;

    EXPECT(tally.received_by_zcopy <= tally.read + tally.written,
           "the reader counts %" PRIu64 " bytes as zcopy, more than the card has moved for it",
           tally.received_by_zcopy);
    if (pour.mode == MODE_READ)
        return tally.sent_by_zcopy >= most && tally.received_by_zcopy >= most && tally.read >= most;
    EXPECT(tally.sent_by_zcopy <= (pour.mode == MODE_WRITE ? tally.written : 0),
           "the writer counts %" PRIu64 " bytes as zcopy, though it has copied some",
           tally.sent_by_zcopy);
    if (pour.mode == MODE_WRITE)
        return tally.received_by_zcopy >= most && tally.sent_by_zcopy >= least_written(tally);
    return tally.received_by_zcopy >= most && tally.read >= most;
}

void pour_until_in_mode(void)
{
    trial.step = "waiting for most bytes to go by the mode";
    while (!pour_went_by_mode(pour_stretch(STRETCH)))
        continue;
}

void pour_stop(void)
{
    const struct end *const writer = pour.writer.caller.end;

    trial.step = "reading the rest";
    pour.writer.is_done = true;
    if (!pour.writer.error && writer->fd >= 0)
        EXPECT(shutdown(writer->fd, SHUT_WR) == 0, "shutdown: %s", strerror(errno));
    pthread_join(pour.reader.thread, NULL);
    caller_close(&pour.writer.caller);
    caller_close(&pour.reader.caller);
}

void pour_finish(void)
{
    const struct end *const writer = pour.writer.caller.end;

    pour_stop();
    EXPECT(!pour.reader.error && writer->peer->received == writer->sent, "the stream is short: %s",
           strerror(pour.reader.error));
    connection_expect_rdma(pour.connection, REASON_NONE);
    EXPECT(connection_sent_by(pour.connection, PATH_TCP) == sent_by_tcp, "bytes went by TCP");
    connection_check_counts(pour.connection);
    connection_close(pour.connection);
}
