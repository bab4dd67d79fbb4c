/* A zero-copy key reaches its advertised bytes alone, from its own link, until the call returns. */
#include "sdp/wire.h"
#include "tests/simcard/driver/connection.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define MARGIN 8192
#define MOST_ADVERTS 256
#define MOST_QUEUE_PAIRS 16

/* What keeps a send from being read in the ordinary way. */
enum hindrance {
    UNHINDERED,
    LATE_READER,
    SIGNAL,
    CUT,
    HINDRANCE_COUNT
};

struct advert {
    uint32_t queue_pair, key;
    uint64_t address;
};

/* The card's lock guards what the tap changes. */
static struct {
    uint8_t *memory, *buffer;
    size_t length;
    pthread_t writer;
    enum hindrance hindrance;
    uint32_t queue_pairs[MOST_QUEUE_PAIRS];
    size_t queue_pair_count;
    struct advert adverts[MOST_ADVERTS];
    _Atomic size_t advert_count;
} watch;

static void note_queue_pair(uint32_t number)
{
    for (size_t i = 0; i < watch.queue_pair_count; i++)
        if (watch.queue_pairs[i] == number)
            return;
    EXPECT(watch.queue_pair_count < MOST_QUEUE_PAIRS, "too many queue pairs");
    watch.queue_pairs[watch.queue_pair_count++] = number;
}

static bool reads(const struct advert *advert, uint32_t queue_pair, int64_t offset)
{
    return simcard_reaches(queue_pair, advert->key, advert->address + offset, 1, false);
}

static void probe(const struct advert *advert, uint32_t length)
{
    const uint64_t offset = advert->address - (uintptr_t)watch.buffer;
    const uint32_t own = advert->queue_pair;

    EXPECT(offset < watch.length && length <= watch.length - offset, "an advert exceeds the call");
    EXPECT(!reads(advert, own, -1) && !reads(advert, own, length), "a key reaches too far");
    EXPECT(!simcard_reaches(own, advert->key, advert->address + length - 1, 1, true),
           "a source can be written");
    EXPECT(simcard_exposed(watch.memory, MARGIN) == 0 &&
               simcard_exposed(watch.buffer + watch.length, MARGIN) == 0,
           "memory beside the buffer is exposed");
    EXPECT(watch.queue_pair_count == 4, "both links should have been seen");
    for (size_t i = 0; i < watch.queue_pair_count; i++)
        EXPECT(watch.queue_pairs[i] == own || !reads(advert, watch.queue_pairs[i], length - 1),
               "a key works on another link");
}

static void inspect(struct simcard_message *message)
{
    const struct src_avail_header *const header = (const void *)message->bytes;

    note_queue_pair(message->from);
    if (message->length < sizeof *header || header->bsdh.mid != MID_SRC_AVAIL)
        return;

    const uint32_t length = be32toh(header->length);
    const struct advert advert = {message->from, be32toh(header->key), be64toh(header->address)};

    /* An advert that was withdrawn while on its way proves nothing. */
    if (!reads(&advert, advert.queue_pair, length - 1) || watch.advert_count == MOST_ADVERTS)
        return;
    probe(&advert, length);
    watch.adverts[watch.advert_count] = advert;
    watch.adverts[watch.advert_count].address += length - 1;
    if (watch.advert_count++ > 0)
        return;
    if (watch.hindrance == SIGNAL)
        pthread_kill(watch.writer, SIGUSR1);
    if (watch.hindrance == CUT)
        simcard_cut();
}

static void *read_all(void *argument)
{
    struct end *const end = argument;
    uint8_t *const buffer = malloc(watch.length);
    ssize_t count;

    EXPECT(buffer, "out of memory");
    while (watch.hindrance == LATE_READER && watch.advert_count == 0 && end->peer->fd >= 0)
        usleep(1000);
    if (watch.hindrance == LATE_READER)
        usleep(100000);
    while ((count = end_receive(end, buffer, watch.length, 0)) > 0)
        continue;
    EXPECT(count == 0, "the reader failed: %s", strerror(errno));
    free(buffer);
    return NULL;
}

static void interrupt(int number)
{
    (void)number;
}

static void send_and_try_keys(struct end *end)
{
    EXPECT(end_send(end, watch.buffer, watch.length, 0) > 0 || errno == EINTR, "send: %s",
           strerror(errno));
    for (size_t i = 0; i < watch.advert_count; i++)
        EXPECT(!reads(&watch.adverts[i], watch.adverts[i].queue_pair, 0),
               "a key outlives its call");
}

static void prepare_watch(void)
{
    static const char *const names[] = {"unhindered", "late-reader", "signal", "cut"};

    watch.length = tuning_pick(trial.seed).zcopy_threshold + chance_scale(&trial.chance, 19);
    watch.memory = malloc(watch.length + 2 * MARGIN);
    EXPECT(watch.memory, "out of memory");
    watch.buffer = watch.memory + MARGIN;
    watch.writer = pthread_self();
    watch.hindrance = chance_below(&trial.chance, HINDRANCE_COUNT);
    trial_saw("%s", names[watch.hindrance]);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = interrupt}, NULL);
    trial.card.cut = 1 + chance_below(&trial.chance, SIMCARD_CUT_KINDS - 1);
    trial.card.cut_after = UINT64_MAX;
    simcard_configure(&trial.card);
}

void run_keys(void)
{
    struct connection *const neighbour = connection_open(NEITHER);
    struct connection *const connection = connection_open(NEITHER);
    struct end *const end = &connection->ends[chance_below(&trial.chance, 2)];
    pthread_t reader;

    prepare_watch();
    connection_shift(neighbour);
    connection_shift(connection);
    simcard_tap(inspect);
    connection_exchange(neighbour);
    connection_exchange(connection);

    EXPECT(pthread_create(&reader, NULL, read_all, end->peer) == 0, "no thread");
    AWAIT("sending until there is an advert", (send_and_try_keys(end), watch.advert_count > 0));
    if (watch.hindrance != CUT)
        connection_expect_rdma(connection, REASON_NONE);
    end_close(end);
    trial.step = "reading the rest";
    pthread_join(reader, NULL);
    EXPECT(end->peer->received == end->sent, "the stream is short");
    connection_close(connection);
    connection_close(neighbour);
}
