#include "shm/peer.h"

#include "base/clock.h"
#include "base/os/own_fd.h"
#include "base/sys.h"
#include "event/service.h"
#include "shm/channel.h"
#include "shm/doorbell.h"
#include "shm/lanes.h"
#include "stats/records.h"

/* A program that opens one connection after another should find its peer still there. */
#define LINGER (2 * SECOND)

#define HOUSEKEEPING_TIME SECOND

#define MOST_TOLD_OF_A_DOOR 4

/* A lane's file may be seen twice. Any other could hold a thread and a descriptor for good. */
#define MOST_FILES (2 * SHM_EARS)

static struct list peers; /* the one that has last got a channel comes last */
static void (*door_notice)(uint16_t port, bool is_early);

void shm_peers_on_door(void (*notice)(uint16_t port, bool is_early))
{
    door_notice = notice;
}

static struct shm_peer *peer_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct shm_peer, node);
}

static void look_for_hang_up(struct peer *base)
{
    struct shm_peer *const peer = CONTAINER_OF(base, struct shm_peer, peer);
    enum reason none = REASON_NONE;

    if (sys_events_now(peer->doorbell, POLLRDHUP))
        atomic_compare_exchange_strong(&peer->failure, &none, REASON_LINK_FAILED);
}

static const struct peer_ops operations = {
    .inspect = look_for_hang_up, .destroy = shm_channel_destroy, .open_lane = shm_lanes_open};

static void fail(struct shm_peer *peer, enum reason reason)
{
    service_unwatch(peer->doorbell);
    sys_shutdown(peer->doorbell, SHUT_RDWR);
    peer->failure = reason;
    peer->is_deaf = peer->is_resting = true;
    shm_channels_fail(peer);
}

static void take_file(struct shm_peer *peer, struct shm_word word, int file)
{
    shm_lanes_adopt(peer, word.type == SHM_WORD_LANE ? word.value : SHM_EARS, file);
    if (++peer->files_heard > MOST_FILES)
        fail(peer, REASON_PROTOCOL);
}

static void hear(struct shm_peer *peer)
{
    struct shm_speech speech;
    const enum shm_doorbell heard = shm_doorbell_hear(peer->doorbell, &speech);

    if (heard == SHM_DOORBELL_HUNG_UP || heard == SHM_DOORBELL_MISUSED)
        fail(peer, heard == SHM_DOORBELL_MISUSED ? REASON_PROTOCOL : REASON_LINK_FAILED);
    for (size_t i = 0; i < speech.count; i++) {
        const struct shm_word word = speech.words[i];

        if ((word.type == SHM_WORD_DOOR || word.type == SHM_WORD_EARLY_DOOR) && door_notice)
            door_notice(word.value, word.type == SHM_WORD_EARLY_DOOR);
    }
    if (speech.file >= 0)
        take_file(peer, speech.words[speech.count - 1], speech.file);
}

/* Whether there were any. */
static bool wake_tasks(struct lane *lane)
{
    struct task *tasks[LANE_BATCH];
    size_t batches = 0;

    for (size_t count; batches < SHM_READY_WORDS && (count = lane->ops->collect(lane, tasks)) > 0;
         batches++)
        while (count > 0)
            service_wake(tasks[--count]);
    return batches > 0;
}

/* A pause ends in a wake-up of its own, so it pays only if the last ring was not long ago. */
static void listen_to_idlers(struct shm_peer *peer, uint64_t now)
{
    struct lane *const idler = shm_lanes_of_service(peer, EAR_IDLER);
    const bool has_rung = wake_tasks(idler);

    if ((has_rung && now < peer->idler_rang_at + 2 * IDLER_TIME) || !idler->ops->arm(idler))
        peer->idler_due = now + IDLER_TIME;
    if (has_rung)
        peer->idler_rang_at = now;
}

static void listen_to_lanes(struct shm_peer *peer, uint64_t now)
{
    struct lane *const service = shm_lanes_of_service(peer, EAR_SERVICE);

    wake_tasks(service);
    if (!service->ops->arm(service))
        service_wake(&peer->task);
    if (now >= peer->idler_due)
        listen_to_idlers(peer, now);
    if (now < peer->idler_due)
        service_wake_at(&peer->task, peer->idler_due);
    /* After the arming, since whoever asks for these rings only an armed board. */
    shm_lanes_relay(peer);
    if (peer->arena.header->wanted > peer->arena.mapped) {
        lock_take(&peer->lock);
        shm_arena_grow(&peer->arena, peer->most_channels);
        lock_release(&peer->lock);
    }
}

static void keep_house(struct shm_peer *peer, uint64_t now)
{
    if (now >= peer->trim_due) {
        shm_channels_sweep(peer, false);
        lock_take(&peer->lock);
        shm_arena_trim(&peer->arena);
        lock_release(&peer->lock);
        peer->trim_due = now + HOUSEKEEPING_TIME;
    }
    lock_take(&peer->lock);
    if (peer->remains.length > 0 || shm_arena_has_slack(&peer->arena))
        service_wake_at(&peer->task, peer->trim_due);
    lock_release(&peer->lock);
}

static void destroy(struct shm_peer *peer)
{
    if (peer->doorbell >= 0 && !peer->is_deaf)
        service_unwatch(peer->doorbell);
    shm_doorbell_close(peer->doorbell);
    shm_channels_sweep(peer, true);
    shm_lanes_close(peer);
    shm_arena_unmap(&peer->arena);
    service_retire(&peer->task);
    list_remove(&peers, &peer->node);
    records_count_peers(CARRIER_SHM, -1);
    sys_munmap(peer, sizeof *peer);
}

static bool is_unused(struct shm_peer *peer)
{
    lock_take(&peer->lock);

    const bool is = peer->channels == 0 && peer->open_lanes == 0;

    lock_release(&peer->lock);
    return is;
}

static void run(struct task *task)
{
    struct shm_peer *const peer = CONTAINER_OF(task, struct shm_peer, task);
    const uint64_t now = clock_now();

    if (peer->doorbell >= 0 && !peer->is_deaf)
        hear(peer);
    if (peer->doorbell >= 0 && !peer->is_deaf)
        listen_to_lanes(peer, now);
    keep_house(peer, now);
    if (!is_unused(peer))
        return;
    if (peer->is_resting || now >= peer->idle_since + LINGER)
        destroy(peer);
    else
        service_wake_at(task, peer->idle_since + LINGER);
}

static bool uses_lanes(struct shm_peer *peer)
{
    lock_take(&peer->lock);

    const bool does = peer->made_lanes || peer->files_heard;

    lock_release(&peer->lock);
    return does;
}

bool shm_peers_lack_lanes(void)
{
    if (own_fd_are_plentiful())
        return false;
    LIST_EACH (node, &peers)
        if (uses_lanes(peer_at(node)))
            return true;
    return false;
}

enum reason shm_peer_create(struct shm_peer **made, int file, uint32_t window, enum shm_side side,
                            const struct ucred *other, uint64_t name)
{
    struct shm_peer *const peer = sys_map(sizeof *peer, MAP_PRIVATE);

    if (!peer)
        return REASON_RESOURCES;

    const enum reason reason = shm_arena_map(&peer->arena, file, window, side);

    if (reason || !service_enrol(&peer->task, run)) {
        shm_arena_unmap(&peer->arena);
        sys_munmap(peer, sizeof *peer);
        return reason ? reason : REASON_RESOURCES;
    }
    peer->peer = (struct peer){
        .ops = &operations, .carrier = CARRIER_SHM, .copy_path = PATH_SHM, .prefers_pulse = true};
    peer->name = name;
    peer->other = *other;
    peer->doorbell = -1;
    shm_lanes_init(peer);
    list_append(&peers, &peer->node);
    records_count_peers(CARRIER_SHM, 1);
    *made = peer;
    return REASON_NONE;
}

void shm_peer_connect(struct shm_peer *peer, int doorbell)
{
    peer->doorbell = doorbell;
    if (!service_watch(&peer->task, doorbell, EPOLLIN))
        fail(peer, REASON_RESOURCES);
    service_wake(&peer->task);
}

void shm_peer_retire(struct shm_peer *peer)
{
    peer->is_resting = true;
    service_wake(&peer->task);
}

/*
 * Across pid namespaces the kernel gives no number, and one user's processes look alike. A lane is
 * sent only once, so a peer that had to drop one is replaced when that would not happen again.
 */
static bool serves(const struct shm_peer *peer, enum shm_side side, const struct ucred *other)
{
    return shm_side_of(peer) == side && !peer->is_resting && !peer->failure && other->pid != 0 &&
           !(peer->has_dropped_lane && own_fd_are_plentiful()) &&
           memcmp(&peer->other, other, sizeof *other) == 0;
}

static struct shm_peer *use(struct shm_peer *peer)
{
    list_remove(&peers, &peer->node);
    list_append(&peers, &peer->node);
    return peer;
}

struct shm_peer *shm_peer_for_caller(const struct ucred *other)
{
    for (struct list_node *node = peers.last; node; node = node->previous) {
        struct shm_peer *const peer = peer_at(node);

        if (serves(peer, SHM_CALLER, other) &&
            peer->channels + peer->remains.length < SHM_MOST_CHANNELS)
            return use(peer);
    }
    return NULL;
}

struct shm_peer *shm_peer_for_listener(const struct ucred *other, uint64_t name)
{
    for (struct list_node *node = peers.last; node; node = node->previous)
        if (serves(peer_at(node), SHM_LISTENER, other) && peer_at(node)->name == name)
            return use(peer_at(node));
    return NULL;
}

void shm_peers_announce_door(uint16_t server_port, uint16_t client_port, bool is_early)
{
    const struct shm_word word = {is_early ? SHM_WORD_EARLY_DOOR : SHM_WORD_DOOR, client_port};
    int told = 0;

    for (struct list_node *node = peers.last; node && told < MOST_TOLD_OF_A_DOOR;
         node = node->previous) {
        const struct shm_peer *const peer = peer_at(node);

        if (shm_side_of(peer) == SHM_LISTENER && peer->server_port == server_port &&
            !peer->is_resting)
            told += shm_doorbell_send(peer->doorbell, word, -1);
    }
}

void shm_peers_rest(void)
{
    LIST_EACH (node, &peers)
        shm_peer_retire(peer_at(node));
}

/* The arenas were not inherited. */
void shm_peers_after_fork(void)
{
    LIST_EACH (node, &peers) {
        struct shm_peer *const peer = peer_at(node);

        own_fd_close(peer->doorbell);
        shm_lanes_close(peer);
        sys_munmap(peer, sizeof *peer);
    }
    peers = (struct list){0};
}
