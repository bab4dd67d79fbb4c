#include "tests/shm/pair.h"

#include "base/clock.h"
#include "base/os/own_fd.h"
#include "event/service.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PATIENCE_MS 60000

void requirement_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: %s does not hold (last error: %s)\n", file, line, condition,
            strerror(errno));
    abort();
}

struct errand {
    struct task task;
    void (*work)(void *argument);
    void *argument;
    sem_t done;
};

static void run_errand(struct task *task)
{
    struct errand *const errand = CONTAINER_OF(task, struct errand, task);

    errand->work(errand->argument);
    service_retire(task);
    sem_post(&errand->done);
}

void on_service(void (*work)(void *argument), void *argument)
{
    struct errand errand = {.work = work, .argument = argument};

    REQUIRE(sem_init(&errand.done, 0, 0) == 0);
    REQUIRE(service_enrol(&errand.task, run_errand));
    service_wake(&errand.task);
    REQUIRE(sem_wait(&errand.done) == 0);
}

static void do_nothing(struct task *task)
{
    (void)task;
}

static struct holder *make_holders(void)
{
    struct holder *const holders = calloc(2, sizeof *holders);

    REQUIRE(holders);
    for (struct holder *holder = holders; holder < holders + 2; holder++) {
        holder->request = (struct handshake_request){.task = &holder->task, .lock = &holder->lock};
        REQUIRE(service_enrol(&holder->task, do_nothing));
    }
    return holders;
}

static struct channel *ready(struct shm_channel *shm)
{
    if (!shm)
        return NULL;
    shm_channel_set_window(shm, shm->peer->arena.window);
    return &shm->channel;
}

struct pair pair_offer(const struct pair *first)
{
    struct pair pair = {.peers = {first->peers[0], first->peers[1]}, .holders = make_holders()};

    pair.caller = ready(
        shm_channel_offer(pair.peers[SHM_CALLER], &pair.holders[SHM_CALLER].request, &pair.offer));
    pair.slot = pair.caller ? shm_of(pair.caller)->slot : NULL;
    return pair;
}

bool pair_accept(struct pair *pair)
{
    pair->listener = ready(shm_channel_accept(pair->peers[SHM_LISTENER],
                                              &pair->holders[SHM_LISTENER].request, &pair->offer));
    return pair->listener != NULL;
}

struct pair pair_add(const struct pair *first)
{
    struct pair pair = pair_offer(first);

    if (pair.caller)
        pair_accept(&pair);
    return pair;
}

struct pair pair_open(uint32_t window)
{
    const int file = shm_arena_create(window);
    struct pair pair = {0};
    int bells[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, bells) == 0);
    for (enum shm_side side = SHM_CALLER; side <= SHM_LISTENER; side++) {
        REQUIRE(!shm_peer_create(&pair.peers[side], file, window, side, &(struct ucred){0}, 1));
        shm_peer_connect(pair.peers[side], own_fd_adopt(bells[side]));
    }
    own_fd_close(file);
    pair = pair_add(&pair);
    pair.is_first = true;
    REQUIRE(pair.listener);
    pair_serve(&pair);
    return pair;
}

void pair_destroy_end(struct channel **end)
{
    if (*end)
        (*end)->peer->ops->destroy(*end);
    *end = NULL;
}

void pair_close(struct pair *pair)
{
    pair_destroy_end(&pair->listener);
    pair_destroy_end(&pair->caller);
    for (enum shm_side side = SHM_CALLER; side <= SHM_LISTENER; side++) {
        service_retire(&pair->holders[side].task);
        if (pair->is_first) {
            shm_peer_retire(pair->peers[side]);
            pair_serve_side(pair, side);
        }
    }
    free(pair->holders);
}

struct shm_end *pair_end(const struct pair *pair, enum shm_side side)
{
    return &pair->slot->ends[side];
}

void pair_serve_side(const struct pair *pair, enum shm_side side)
{
    pair->peers[side]->task.run(&pair->peers[side]->task);
}

void pair_serve(const struct pair *pair)
{
    pair_serve_side(pair, SHM_LISTENER);
    pair_serve_side(pair, SHM_CALLER);
}

void pair_keep_house(const struct pair *pair)
{
    pair->peers[SHM_CALLER]->trim_due = pair->peers[SHM_LISTENER]->trim_due = 0;
    pair_serve(pair);
}

bool was_woken(struct channel *channel)
{
    struct shm_channel *const shm = shm_of(channel);

    if (is_readable(shm->peer->doorbell, 0))
        shm->peer->task.run(&shm->peer->task);

    const bool was = shm->task->ready.listed;

    service_retire(shm->task);
    REQUIRE(service_enrol(shm->task, do_nothing));
    return was;
}

size_t resident_bytes(const struct pair *pair)
{
    const struct shm_arena *const arena = &pair->peers[SHM_CALLER]->arena;
    const size_t page = (size_t)getpagesize();
    size_t total = 0;

    for (uint32_t i = 0; i < arena->mapped; i++) {
        const size_t pages = (arena->unit << i) / page;
        unsigned char *const resident = malloc(pages);

        REQUIRE(resident && mincore(arena->segments[i], pages * page, resident) == 0);
        for (size_t at = i ? 0 : sizeof(struct shm_header) / page + 1; at < pages; at++)
            total += resident[at] & 1 ? page : 0;
        free(resident);
    }
    return total;
}

char pattern_at(uint64_t offset)
{
    return (char)((offset + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

bool pattern_matches(const char *bytes, size_t length, uint64_t offset)
{
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != pattern_at(offset + i))
            return false;
    return true;
}

/* Every third length is cut in two, so that both kinds of cursor are exercised. */
static struct cursor cursor_over(char *bytes, size_t length, struct iovec pieces[2])
{
    if (length % 3 != 0)
        return cursor_of(bytes, length);
    pieces[0] = (struct iovec){bytes, length / 3};
    pieces[1] = (struct iovec){bytes + length / 3, length - length / 3};
    return cursor_of_vector(pieces, length);
}

size_t pattern_send(struct channel *channel, size_t length)
{
    char *const bytes = malloc(length + !length);
    struct iovec pieces[2];

    REQUIRE(bytes);
    for (size_t i = 0; i < length; i++)
        bytes[i] = pattern_at(channel->sent + i);

    struct cursor from = cursor_over(bytes, length, pieces);
    const size_t accepted = channel->ops->send(channel, &from);

    REQUIRE(from.left == length - accepted);
    free(bytes);
    return accepted;
}

size_t pattern_receive(struct channel *channel, size_t length, enum channel_take take)
{
    const uint64_t offset = channel->consumed;
    char *const bytes = calloc(length + !length, 1);
    struct iovec pieces[2];

    REQUIRE(bytes);

    struct cursor to = cursor_over(bytes, length, pieces);
    const size_t taken = channel->ops->receive(channel, &to, take);
    const bool right =
        take == CHANNEL_DISCARD ? bytes[0] == 0 : pattern_matches(bytes, taken, offset);

    REQUIRE(to.left == length - taken);
    free(bytes);
    return right ? taken : SIZE_MAX;
}

size_t pattern_take(struct channel *channel, size_t length)
{
    channel->ops->progress(channel, CHANNEL_IN);
    return pattern_receive(channel, length, CHANNEL_CONSUME);
}

bool carries(struct channel *from, struct channel *to, size_t length)
{
    return pattern_send(from, length) == length && pattern_take(to, length) == length;
}

static bool sleep_on_lane(struct lane *lane)
{
    struct task *tasks[LANE_BATCH];
    const int fd = lane->ops->level(lane);

    if (lane->ops->arm(lane) && !(lane->has_rung = is_readable(fd, PATIENCE_MS)))
        return false;
    while (lane->ops->collect(lane, tasks) > 0)
        continue;
    return true;
}

bool doze_until(struct channel *channel, unsigned wants, struct lane *lane)
{
    const uint32_t pulse = *channel->pulse;
    const uint64_t deadline = clock_now() + PATIENCE_MS * MILLISECOND;

    channel->ops->listen(channel, wants, lane ? lane->ear : EAR_PULSE);
    channel->ops->progress(channel, wants);
    if (wants == CHANNEL_IN ? channel->arrived > channel->consumed : channel->writable)
        return true;
    if (lane)
        return sleep_on_lane(lane);
    futex_wait(channel->pulse, pulse, deadline);
    return clock_now() < deadline;
}

bool is_readable(int fd, int timeout_ms)
{
    struct pollfd watch = {.fd = fd, .events = POLLIN};

    return poll(&watch, 1, timeout_ms) == 1;
}

size_t count_descriptors(void)
{
    DIR *const folder = opendir("/proc/self/fd");
    size_t count = 0;

    REQUIRE(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

size_t count_ring_mappings(void)
{
    FILE *const maps = fopen("/proc/self/maps", "re");
    char line[512];
    size_t count = 0;

    REQUIRE(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "memfd:shunt-link") != NULL;
    fclose(maps);
    return count;
}
