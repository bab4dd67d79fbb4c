/* Whatever happens at whichever message of zero copy, the stream is whole and nothing hangs. */
#include "tests/simcard/driver/chunks.h"
#include "tests/simcard/driver/pour.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>

/* A piece of a Read or Write then takes over a millisecond, so a mishap can fall between two. */
#define SLOW_BANDWIDTH 100000000

/* Beyond the longest that an advert stays open. */
#define REST (300 * MILLISECOND)

#define MISHAPS(X)    \
    X(writer_signal)  \
    X(reader_signal)  \
    X(timeouts)       \
    X(close)          \
    X(close_in_write) \
    X(close_in_read)  \
    X(shut_writing)   \
    X(shut_reading)   \
    X(writer_escape)  \
    X(reader_escape)  \
    X(stall)          \
    X(cut)            \
    X(cut_soon)

enum mishap {
#define X(name) MISHAP_##name,
    MISHAPS(X)
#undef X
    MISHAP_COUNT
};

/* Some messages are sent only when one party keeps the other waiting. */
static const struct point {
    const char *name;
    enum mode mode;
    enum mid mid;
    struct party *rests;
} points[] = {
    {"read-SrcAvail", MODE_READ, MID_SRC_AVAIL, NULL},
    {"read-RdmaRdCompl", MODE_READ, MID_RDMA_RD_COMPL, NULL},
    {"read-SrcAvailCancel", MODE_READ, MID_SRC_AVAIL_CANCEL, &pour.reader},
    {"read-SendSm", MODE_READ, MID_SEND_SM, &pour.reader},
    {"write-SinkAvail", MODE_WRITE, MID_SINK_AVAIL, NULL},
    {"write-RdmaWrCompl", MODE_WRITE, MID_RDMA_WR_COMPL, NULL},
    {"write-SinkAvailCancel", MODE_WRITE, MID_SINK_AVAIL_CANCEL, &pour.writer},
    {"write-SinkCancelAck", MODE_WRITE, MID_SINK_CANCEL_ACK, &pour.writer},
    {"lent-SrcAvail", MODE_LENT, MID_SRC_AVAIL, NULL},
    {"lent-RdmaRdCompl", MODE_LENT, MID_RDMA_RD_COMPL, NULL},
    {"lent-Recall", MODE_LENT, MID_RECALL, &pour.reader},
};

static const struct point *point;
static enum mishap mishap;
static unsigned to_pass; /* messages, before the one that counts */
static bool slows_link;
static sem_t arrival;
static _Atomic bool is_in_mode, has_come, is_over;

static enum mishap mishap_for(uint64_t seed)
{
    return seed % MISHAP_COUNT;
}

void prepare_mishaps(uint64_t seed)
{
    prepare_pour(seed);
    if (mishap_for(seed) == MISHAP_stall)
        trial_set_number("SHUNT_STALL_TIMEOUT_MS", 100);
}

static bool shows_mode(const struct chunk *chunk)
{
    if (point->mode == MODE_WRITE)
        return chunk->mid == MID_RDMA_WR_COMPL;
    return chunk->mid == MID_SRC_AVAIL &&
           (point->mode == MODE_LENT) == (bool)(chunk->flags & CHUNK_LENT);
}

static void arrive(void)
{
    has_come = true;
    if (mishap == MISHAP_cut)
        simcard_cut();
    if (slows_link)
        simcard_crawl(SLOW_BANDWIDTH);
    sem_post(&arrival);
}

static void watch_for_point(struct simcard_message *message)
{
    EACH_CHUNK (chunk, message) {
        is_in_mode |= shows_mode(chunk);
        if (is_in_mode && !has_come && chunk->mid == point->mid &&
            (chunk->mid != MID_SRC_AVAIL || shows_mode(chunk)) && to_pass-- == 0)
            arrive();
    }
}

static void rest_until_point(struct party *party)
{
    const uint64_t end = clock_now() + REST;

    (void)party;
    if (!is_in_mode || has_come)
        return;
    AWAIT(trial.step, has_come || clock_now() >= end);
    is_in_mode = false;
}

static void rest_until_over(struct party *party)
{
    (void)party;
    AWAIT(trial.step, is_over);
}

static void ignore(int number)
{
    (void)number;
}

static void set_timeout(const struct end *end, int option)
{
    const struct timeval timeout = {.tv_usec = (suseconds_t)chance_scale(&trial.chance, 13)};

    EXPECT(setsockopt(end->fd, SOL_SOCKET, option, &timeout, sizeof timeout) == 0, "setsockopt: %s",
           strerror(errno));
}

/*
 * The number stays taken, so that the party's next call fails. One that waits for readiness would
 * wait for ever, as on TCP.
 */
static void close_under(struct party *party)
{
    const int dead = open("/", O_PATH);

    EXPECT(dup2(dead, party->caller.end->fd) >= 0 && close(dead) == 0, "dup2: %s", strerror(errno));
    simcard_crawl(0);
    if (party->caller.style != BLOCKING)
        AWAIT(trial.step, party->error || party->is_done || pthread_kill(party->thread, SIGUSR1));
}

static void stall(struct end *writer)
{
    const uint64_t before = end_record(writer).sent[PATH_TCP];

    pour.reader.before_call = rest_until_over;
    AWAIT("waiting for the stall", end_record(writer).sending_on == CARRIER_TCP ||
                                       end_record(writer).sent[PATH_TCP] > before);
}

static void strike(struct end *writer, struct end *reader)
{
    switch (mishap) {
    case MISHAP_close:
        is_over = true;
        /* fall through */
    case MISHAP_writer_signal:
        pthread_kill(pour.writer.thread, SIGUSR1);
        break;
    case MISHAP_reader_signal:
        pthread_kill(pour.reader.thread, SIGUSR1);
        break;
    case MISHAP_timeouts:
        set_timeout(writer, SO_SNDTIMEO);
        set_timeout(reader, SO_RCVTIMEO);
        simcard_crawl(SLOW_BANDWIDTH);
        usleep(30000);
        break;
    case MISHAP_close_in_write:
        close_under(&pour.writer);
        break;
    case MISHAP_close_in_read:
        close_under(&pour.reader);
        break;
    case MISHAP_shut_writing:
        EXPECT(shutdown(writer->fd, SHUT_WR) == 0, "shutdown: %s", strerror(errno));
        break;
    case MISHAP_shut_reading:
        pour.reads_past_end = true;
        EXPECT(shutdown(reader->fd, SHUT_RD) == 0, "shutdown: %s", strerror(errno));
        break;
    case MISHAP_writer_escape:
    case MISHAP_reader_escape:
        end_escape(mishap == MISHAP_writer_escape ? writer : reader);
        break;
    case MISHAP_stall:
        stall(writer);
        break;
    default:
        simcard_cut();
    }
}

static void *cause_mishap(void *unused)
{
    const useconds_t delay = (useconds_t)chance_scale(&trial.chance, slows_link ? 12 : 7);
    const bool is_prompt = mishap != MISHAP_cut_soon && chance_one_in(&trial.chance, 2);

    while (sem_wait(&arrival) != 0)
        continue;
    trial.step = "in the mishap, or after it";
    if (!is_prompt)
        usleep(delay);
    strike(pour.writer.caller.end, pour.reader.caller.end);
    if (slows_link)
        usleep(delay);
    simcard_crawl(0);
    is_over = true;
    return unused;
}

static bool ends_writing(void)
{
    return mishap == MISHAP_close_in_write || mishap == MISHAP_close_in_read ||
           mishap == MISHAP_shut_writing;
}

/* A close that comes straight after the last call finds its bytes still on their way. */
static void write_through_mishap(void)
{
    while (!is_over && pour_once())
        continue;
    if (mishap == MISHAP_close)
        end_close(pour.writer.caller.end);
    for (int i = 0; mishap != MISHAP_close && (i < 2 || ends_writing()) && !pour.writer.error; i++)
        pour_once();
}

static void check_errors(void)
{
    const int error = pour.writer.error;
    const bool is_reset = error == ECONNRESET || error == EPIPE;

    EXPECT(mishap == MISHAP_close_in_read    ? is_reset
           : mishap == MISHAP_close_in_write ? error == EBADF
           : mishap == MISHAP_shut_writing   ? error == EPIPE
                                             : error == 0,
           "the writer ended with: %s", strerror(error));
    EXPECT(pour.reader.error == (mishap == MISHAP_close_in_read ? EBADF : 0),
           "the reader ended with: %s", strerror(pour.reader.error));
}

static void check_outcome(struct end *writer, struct end *reader)
{
    check_errors();
    if (mishap == MISHAP_close_in_read)
        return;
    EXPECT(reader->received == writer->sent, "the stream is short");
    if (mishap == MISHAP_close_in_write)
        return;
    connection_check_counts(pour.connection);
    if (mishap == MISHAP_writer_escape || mishap == MISHAP_reader_escape)
        connection_expect_rdma(pour.connection, REASON_ESCAPE);
    else if (mishap == MISHAP_cut || mishap == MISHAP_cut_soon)
        EXPECT(simcard_count().cuts > 0 && end_record(writer).carrier == CARRIER_RDMA, "no cut");
    else if (mishap != MISHAP_stall && mishap != MISHAP_shut_reading)
        connection_expect_rdma(pour.connection, REASON_NONE);
}

static void plan(void)
{
    static const char *const names[] = {
#define X(name) #name,
        MISHAPS(X)
#undef X
    };

    mishap = mishap_for(trial.seed);
    point = &CHANCE_PICK(&trial.chance, points);
    to_pass = point->rests ? 0 : chance_below(&trial.chance, 6);
    slows_link = chance_one_in(&trial.chance, 2);
    trial_saw("%s", names[mishap]);
    trial_saw("%s", point->name);
    trial_saw("%s-in-%s", names[mishap], pour_mode_name(point->mode));
    sem_init(&arrival, 0, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL);
    if (ends_writing())
        signal(SIGPIPE, SIG_IGN);
    pour_plan(point->mode);
    if (point->rests)
        point->rests->before_call = rest_until_point;
    if (mishap == MISHAP_cut || mishap == MISHAP_cut_soon)
        trial_plan_cut(1 + chance_below(&trial.chance, SIMCARD_CUT_KINDS - 1), UINT32_MAX);
}

void run_mishaps(void)
{
    pthread_t agent;

    plan();
    simcard_tap(watch_for_point);
    pour_begin();
    trial.step = "waiting for the message";
    EXPECT(pthread_create(&agent, NULL, cause_mishap, NULL) == 0, "no thread");
    write_through_mishap();
    EXPECT(has_come, "the writer failed too early: %s", strerror(pour.writer.error));
    pthread_join(agent, NULL);
    pour_stop();
    check_outcome(pour.writer.caller.end, pour.reader.caller.end);
    connection_close(pour.connection);
}
