/* Shared-memory handshakes within one user. tests/shm/users.c has those between users. */
#include "base/os/own_fd.h"
#include "config/config.h"
#include "event/service.h"
#include "shm/doorbell.h"
#include "shm/handshake/owner.h"
#include "tests/shm/party.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define BRIEF (50 * MILLISECOND)

struct ends {
    struct connection tcp;
    struct party listener;
    struct party caller;
};

static void open_and_listen(struct ends *ends)
{
    *ends = (struct ends){.tcp = connection_open("127.0.0.1", "127.0.0.1")};
    party_start(&ends->listener, ends->tcp.client, true, PATIENT);
}

static void close_ends(struct ends *ends)
{
    party_end(&ends->listener);
    party_end(&ends->caller);
    connection_close(ends->tcp);
}

static bool have_channels(struct ends *ends)
{
    return party_wait(&ends->listener) == REASON_NONE && party_wait(&ends->caller) == REASON_NONE &&
           carries(ends->caller.channel, ends->listener.channel, 100) &&
           carries(ends->listener.channel, ends->caller.channel, 100);
}

static bool call_succeeds(struct ends *ends)
{
    party_start(&ends->caller, ends->tcp.server, false, PATIENT);
    return have_channels(ends);
}

static int call_as_stranger(const struct ends *ends)
{
    return stranger_call(&ends->listener.request.local, &ends->listener.request.peer);
}

static struct shm_greeting greeting_from(int tcp, uint32_t window)
{
    return stranger_offer(tcp, -1, window);
}

static struct shm_peer *peer_of_party(const struct party *party)
{
    return shm_of(party->channel)->peer;
}

static void succeeds_in_every_family_and_either_order(void)
{
    const char *const addresses[][2] = {{"127.0.0.1", "127.0.0.1"},
                                        {"::1", "::1"},
                                        {"::ffff:127.0.0.1", "127.0.0.1"},
                                        {"127.0.0.2", "::ffff:127.0.0.2"}};

    for (size_t i = 0; i < 2 * COUNT_OF(addresses); i++) {
        struct ends ends = {.tcp = connection_open(addresses[i / 2][0], addresses[i / 2][1])};

        if (i % 2)
            party_start(&ends.caller, ends.tcp.server, false, PATIENT);
        party_start(&ends.listener, ends.tcp.client, true, PATIENT);
        CU_ASSERT_FATAL(i % 2 ? have_channels(&ends) : call_succeeds(&ends));
        CU_ASSERT(ends.caller.channel->lossless && ends.caller.channel->delivered);
        CU_ASSERT_EQUAL(ends.caller.channel->receive_window, settings.window);
        close_ends(&ends);
    }
}

static void a_listening_socket_is_not_a_local_peer(void)
{
    const int listener = listen_on("127.0.0.1");
    const int client = connect_to("127.0.0.1", listener);
    const union endpoint server = peer_of(client);
    union endpoint local = local_of(client);
    struct shm_owner owner;

    CU_ASSERT_TRUE(shm_peer_is_local(&local, &server));
    CU_ASSERT(shm_owner_find(&server, &local, &owner) == REASON_NONE && owner.inode == 0);
    CU_ASSERT(shm_owner_find(&local, &server, &owner) == REASON_NONE && owner.inode != 0);
    CU_ASSERT(owner.user == geteuid() && owner.cookie == cookie_of(client));
    local.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
    CU_ASSERT_FALSE(shm_peer_is_local(&local, &server));
    close(client);
    close(listener);
}

static void a_plain_peer_is_no_peer(void)
{
    const struct connection tcp = connection_open("127.0.0.1", "127.0.0.1");
    struct party party;

    party_start(&party, tcp.client, true, BRIEF);
    CU_ASSERT(party_wait(&party) == REASON_NO_PEER && clock_now() >= party.request.deadline);
    party_start(&party, tcp.server, false, BRIEF);
    CU_ASSERT(party_wait(&party) == REASON_NO_PEER && clock_now() >= party.request.deadline);
    connection_close(tcp);
}

static void a_brief_caller_tries_once(void)
{
    struct ends ends = {.tcp = connection_open("127.0.0.1", "127.0.0.1")};

    party_prepare(&ends.caller, ends.tcp.server, false, PATIENT);
    ends.caller.request.is_brief = true;
    party_launch(&ends.caller);
    CU_ASSERT_EQUAL(party_wait(&ends.caller), REASON_NO_PEER);
    CU_ASSERT(clock_now() < ends.caller.request.deadline);
    party_start(&ends.listener, ends.tcp.client, true, PATIENT);
    close(call_as_stranger(&ends));
    party_prepare(&ends.caller, ends.tcp.server, false, PATIENT);
    ends.caller.request.is_brief = true;
    party_launch(&ends.caller);
    CU_ASSERT(have_channels(&ends));
    close_ends(&ends);
}

static void a_refusal_reaches_the_other_end(void)
{
    for (int listens = 0; listens < 2; listens++) {
        struct ends ends = {.tcp = connection_open("127.0.0.1", "127.0.0.1")};

        party_prepare(&ends.listener, ends.tcp.client, true, PATIENT);
        party_prepare(&ends.caller, ends.tcp.server, false, PATIENT);
        (listens ? &ends.listener : &ends.caller)->request.refusal = REASON_RULE;
        party_launch(&ends.listener);
        party_launch(&ends.caller);
        CU_ASSERT_EQUAL(party_wait(&ends.listener), REASON_RULE);
        CU_ASSERT_EQUAL(party_wait(&ends.caller), REASON_RULE);
        close_ends(&ends);
    }
}

static void a_caller_learns_of_an_older_listener(void)
{
    struct ends ends = {.tcp = connection_open("127.0.0.1", "127.0.0.1")};
    const union endpoint client = local_of(ends.tcp.client);
    const union endpoint server = local_of(ends.tcp.server);
    const int door = stranger_listen(&client, &server);
    struct shm_greeting greeting;

    party_start(&ends.caller, ends.tcp.server, false, PATIENT);

    const int fd = accept(door, NULL, NULL);

    CU_ASSERT(read(fd, &greeting, sizeof greeting) == sizeof greeting && greeting.version == 2);
    greeting = (struct shm_greeting){.magic = SHM_MAGIC,
                                     .version = 1,
                                     .refusal = REASON_VERSION,
                                     .cookie = cookie_of(ends.tcp.client)};
    CU_ASSERT(stranger_send(fd, &greeting, sizeof greeting, -1, 0));
    close(fd);
    CU_ASSERT_EQUAL(party_wait(&ends.caller), REASON_VERSION);
    close(door);
    connection_close(ends.tcp);
}

static void the_smaller_window_wins(void)
{
    const uint32_t offers[] = {5000, 4 * (uint32_t)settings.window};

    for (size_t i = 0; i < COUNT_OF(offers); i++) {
        const uint64_t agreed = i == 0 ? offers[i] : settings.window;
        const int file = shm_arena_create(offers[i]);
        struct ends ends;

        open_and_listen(&ends);

        const int fd = call_as_stranger(&ends);
        struct shm_greeting greeting = stranger_offer(ends.tcp.server, file, offers[i]);

        CU_ASSERT(stranger_send(fd, &greeting, sizeof greeting, file, 1));
        CU_ASSERT_FATAL(party_wait(&ends.listener) == REASON_NONE);
        CU_ASSERT(read(fd, &greeting, sizeof greeting) > 0 && greeting.window == agreed);
        CU_ASSERT_EQUAL(pattern_send(ends.listener.channel, agreed + 1), agreed);
        close(fd);
        own_fd_close(file);
        close_ends(&ends);
    }
}

/* The listener and the stranger both learn the reason, which this returns. */
static enum reason refusal_of(uint32_t version, int file)
{
    struct ends ends;

    open_and_listen(&ends);

    const int fd = call_as_stranger(&ends);
    struct shm_greeting greeting = greeting_from(ends.tcp.server, SHM_WINDOW_MIN);

    greeting.version = version;
    CU_ASSERT(stranger_send(fd, &greeting, sizeof greeting, file, file >= 0));
    party_wait(&ends.listener);
    CU_ASSERT(read(fd, &greeting, sizeof greeting) > 0 && greeting.refusal == ends.listener.reason);
    close(fd);
    close_ends(&ends);
    return ends.listener.reason;
}

static void refuses_other_versions_and_unsafe_files(void)
{
    const off_t least = 3 << 20;
    const int small = memfd_create("small", MFD_ALLOW_SEALING);
    const int unsealed = memfd_create("unsealed", MFD_ALLOW_SEALING);

    REQUIRE(ftruncate(unsealed, least) == 0 && ftruncate(small, least - 1) == 0);
    REQUIRE(fcntl(small, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0);
    CU_ASSERT_EQUAL(refusal_of(1, small), REASON_VERSION);
    CU_ASSERT_EQUAL(refusal_of(SHM_VERSION + 1, -1), REASON_VERSION);
    CU_ASSERT_EQUAL(refusal_of(SHM_VERSION, small), REASON_PROTOCOL);
    CU_ASSERT_EQUAL(refusal_of(SHM_VERSION, unsealed), REASON_PROTOCOL);
    close(small);
    close(unsealed);
}

static void silent_and_confused_callers_do_not_end_the_handshake(void)
{
    struct ends ends;

    open_and_listen(&ends);

    const struct shm_greeting of_another_socket = greeting_from(ends.tcp.client, SHM_WINDOW_MIN);
    const int confused = call_as_stranger(&ends);

    CU_ASSERT(stranger_send(confused, &of_another_socket, sizeof of_another_socket, -1, 0));
    CU_ASSERT(stranger_gets_nothing(confused));

    const int silent = call_as_stranger(&ends);

    CU_ASSERT(call_succeeds(&ends));
    CU_ASSERT(stranger_gets_nothing(silent));
    close(confused);
    close(silent);
    close_ends(&ends);
}

/* Sends a socket whose last close lasts until the returned one, its peer, is closed. */
static int send_lingering_socket(int over, const void *bytes, size_t length)
{
    static const char filler[65536];
    const struct connection tcp = connection_open("127.0.0.1", "127.0.0.1");
    const struct linger hour = {.l_onoff = 1, .l_linger = 3600};

    while (send(tcp.client, filler, sizeof filler, MSG_DONTWAIT) > 0)
        ;
    REQUIRE(setsockopt(tcp.client, SOL_SOCKET, SO_LINGER, &hour, sizeof hour) == 0);
    service_pause();
    REQUIRE(stranger_send(over, bytes, length, tcp.client, 1));
    close(tcp.client);
    service_resume();
    return tcp.server;
}

/* The party's task would be woken, but it has none that runs. */
static enum reason await_failure(struct channel *channel)
{
    const uint64_t deadline = clock_now() + PATIENT;

    for (; !channel->failure && clock_now() < deadline; usleep(200))
        channel->ops->progress(channel, CHANNEL_DELIVERY);
    return channel->failure;
}

static void a_file_that_will_not_close_holds_nothing_up(void)
{
    struct ends ends;

    alarm(PATIENT_MS / 1000);
    open_and_listen(&ends);

    const struct shm_greeting greeting = greeting_from(ends.tcp.server, SHM_WINDOW_MIN);
    const int stranger = call_as_stranger(&ends);
    const int with_greeting = send_lingering_socket(stranger, &greeting, sizeof greeting);

    CU_ASSERT(is_readable(stranger, PATIENT_MS));
    CU_ASSERT_FATAL(call_succeeds(&ends));

    const struct shm_word ring = {SHM_WORD_RING, 0};
    const int on_doorbell =
        send_lingering_socket(peer_of_party(&ends.listener)->doorbell, &ring, sizeof ring);

    CU_ASSERT_EQUAL(await_failure(ends.caller.channel), REASON_PROTOCOL);
    close_ends(&ends);
    close(stranger);
    close(with_greeting);
    close(on_doorbell);
    alarm(0);
}

/* The listener's connection is reset, and a new one takes its four-tuple. */
static void a_dead_connection_does_not_greet_its_successor(void)
{
    const int port = listen_on("127.0.0.1");
    const int old = connect_to("127.0.0.1", port);
    struct ends ends = {.tcp = {.client = socket(AF_INET, SOCK_STREAM, 0)}};
    const struct handshake_request *const request = &ends.listener.request;

    party_start(&ends.listener, old, true, PATIENT);
    connection_close((struct connection){old, accept(port, NULL, NULL)});
    REQUIRE(bind(ends.tcp.client, &request->local.any, sizeof request->local.v4) == 0);
    REQUIRE(connect(ends.tcp.client, &request->peer.any, sizeof request->peer.v4) == 0);
    ends.tcp.server = accept(port, NULL, NULL);

    const int fd = call_as_stranger(&ends);

    CU_ASSERT(stranger_gets_nothing(fd));
    close_ends(&ends);
    close(fd);
    close(port);
}

static void check_file_signal(void *pending)
{
    sigset_t signals;

    sigpending(&signals);
    *(bool *)pending = sigismember(&signals, SIGXFSZ);
}

static void a_file_size_limit_is_a_reason_and_no_signal(void)
{
    struct rlimit limit;
    struct ends ends;
    bool pending = true;

    rest_service();
    REQUIRE(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, limit.rlim_max}) == 0);
    open_and_listen(&ends);
    party_start(&ends.caller, ends.tcp.server, false, PATIENT);
    CU_ASSERT_EQUAL(party_wait(&ends.caller), REASON_RESOURCES);
    CU_ASSERT_EQUAL(party_wait(&ends.listener), REASON_RESOURCES);
    on_service(check_file_signal, &pending);
    CU_ASSERT_FALSE(pending);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    close_ends(&ends);
}

static void a_forked_child_keeps_nothing_and_disturbs_nothing(void)
{
    struct ends done;
    struct ends waiting;
    int status = -1;

    rest_service();

    const size_t descriptors = count_descriptors();

    open_and_listen(&done);
    open_and_listen(&waiting);
    CU_ASSERT_FATAL(call_succeeds(&done));
    service_pause();

    const pid_t child = fork();

    if (child == 0) {
        service_after_fork();
        shm_handshake.after_fork();
        _exit(count_ring_mappings() == 0 && count_descriptors() == descriptors + 4 ? 0 : 1);
    }
    service_resume();
    CU_ASSERT(waitpid(child, &status, 0) == child && status == 0);
    done.caller.channel->peer->ops->inspect(done.caller.channel->peer);
    CU_ASSERT_EQUAL(shm_of(done.caller.channel)->peer->failure, REASON_NONE);
    CU_ASSERT(carries(done.caller.channel, done.listener.channel, 100) && call_succeeds(&waiting));
    close_ends(&done);
    close_ends(&waiting);
}

static void handshakes_and_cancellations_leave_nothing_behind(void)
{
    rest_service();

    const size_t descriptors = count_descriptors();

    for (int i = 0; i < 100; i++) {
        struct ends ends;

        open_and_listen(&ends);
        party_start(&ends.caller, ends.tcp.server, false, PATIENT);
        CU_ASSERT(i % 2 || have_channels(&ends));
        close_ends(&ends);
    }
    rest_service();
    CU_ASSERT_EQUAL(count_descriptors(), descriptors);
    CU_ASSERT_EQUAL(count_ring_mappings(), 0);
}

/* Each time while the last channel is still there. */
static void one_connection_gets_a_channel_again_and_again(void)
{
    const struct connection tcp = connection_open("127.0.0.1", "127.0.0.1");
    struct ends turns[2] = {0};

    rest_service();

    const size_t descriptors = count_descriptors();

    for (int i = 0; i < 200; i++) {
        struct ends *const ends = &turns[i % 2];

        party_start(&ends->listener, tcp.client, true, PATIENT);
        close(call_as_stranger(ends));
        party_prepare(&ends->caller, tcp.server, false, PATIENT);
        ends->caller.request.is_brief = true;
        party_launch(&ends->caller);
        CU_ASSERT_FATAL(have_channels(ends));
        party_end(&turns[!(i % 2)].listener);
        party_end(&turns[!(i % 2)].caller);
    }
    party_end(&turns[1].listener);
    party_end(&turns[1].caller);
    rest_service();
    CU_ASSERT(count_descriptors() == descriptors && count_ring_mappings() == 0);
    connection_close(tcp);
}

static void connections_between_two_processes_share_a_peer(void)
{
    static struct ends all[30];

    rest_service();
    for (size_t i = 0; i < COUNT_OF(all); i++)
        open_and_listen(&all[i]);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        party_start(&all[i].caller, all[i].tcp.server, false, PATIENT);
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        CU_ASSERT_FATAL(have_channels(&all[i]));
        CU_ASSERT(all[i].caller.channel->peer == all[0].caller.channel->peer);
        CU_ASSERT(all[i].listener.channel->peer == all[0].listener.channel->peer);
    }
    for (size_t i = 0; i < COUNT_OF(all); i++)
        close_ends(&all[i]);
}

static void retire(void *peer)
{
    shm_peer_retire(peer);
}

/* A listener's that has retired is one that it no longer knows. */
static void a_retired_peer_is_replaced_and_keeps_its_channels(void)
{
    for (int listens = 0; listens < 2; listens++) {
        struct ends old;
        struct ends fresh;

        rest_service();
        open_and_listen(&old);
        CU_ASSERT_FATAL(call_succeeds(&old));
        on_service(retire, peer_of_party(listens ? &old.listener : &old.caller));
        open_and_listen(&fresh);
        CU_ASSERT_FATAL(call_succeeds(&fresh));
        CU_ASSERT(fresh.caller.channel->peer != old.caller.channel->peer);
        CU_ASSERT(carries(old.caller.channel, old.listener.channel, 5000));
        close_ends(&old);
        close_ends(&fresh);
    }
}

/* Returns the stranger's socket, once the caller's offer has been read from it. */
static int hold_offer(struct ends *ends, struct shm_greeting *offer)
{
    *ends = (struct ends){.tcp = connection_open("127.0.0.1", "127.0.0.1")};

    const union endpoint client = local_of(ends->tcp.client);
    const union endpoint server = local_of(ends->tcp.server);
    const int door = stranger_listen(&client, &server);

    party_start(&ends->caller, ends->tcp.server, false, PATIENT);

    const int fd = accept(door, NULL, NULL);

    close(door);
    REQUIRE(read(fd, offer, sizeof *offer) == sizeof *offer);
    return fd;
}

static void a_peer_may_go_while_an_offer_is_on_its_way(void)
{
    for (int is_answered = 0; is_answered < 2; is_answered++) {
        struct ends first;
        struct ends second;
        struct shm_greeting offer;

        rest_service();
        open_and_listen(&first);
        CU_ASSERT_FATAL(call_succeeds(&first));

        const int fd = hold_offer(&second, &offer);

        CU_ASSERT_EQUAL(offer.peer, peer_of_party(&first.caller)->name);
        shutdown(peer_of_party(&first.listener)->doorbell, SHUT_RDWR);
        CU_ASSERT_EQUAL(await_failure(first.caller.channel), REASON_LINK_FAILED);
        close_ends(&first);
        offer.cookie = cookie_of(second.tcp.client);
        REQUIRE(!is_answered || stranger_send(fd, &offer, sizeof offer, -1, 0));
        close(fd);
        if (is_answered) {
            CU_ASSERT_FATAL(party_wait(&second.caller) == REASON_NONE);
            CU_ASSERT_EQUAL(await_failure(second.caller.channel), REASON_LINK_FAILED);
        } else {
            party_start(&second.listener, second.tcp.client, true, PATIENT);
            CU_ASSERT(have_channels(&second));
        }
        close_ends(&second);
    }
    rest_service();
    CU_ASSERT_EQUAL(count_ring_mappings(), 0);
}

#define ROUNDS 1000

/* Each end opens its lane at once, so the first rings may have to be relayed. */
static bool take_turns(struct party *party, int tcp, bool listens)
{
    party_start(party, tcp, listens, PATIENT);
    REQUIRE(party_wait(party) == REASON_NONE);

    struct channel *const channel = party->channel;
    struct lane *const lane = channel->peer->ops->open_lane(channel->peer, party);
    bool is_well = lane != NULL;

    for (uint64_t round = 1; round <= ROUNDS && is_well; round++) {
        is_well = listens || pattern_send(channel, 100) == 100;
        while (is_well && channel->arrived < 100 * round)
            is_well = doze_until(channel, CHANNEL_IN, round % 3 ? lane : NULL);
        is_well = is_well && pattern_take(channel, 100) == 100 &&
                  (!listens || pattern_send(channel, 100) == 100);
    }
    if (lane)
        lane->ops->close(lane);
    return is_well;
}

static void two_processes_lose_no_wake_up_and_notice_death(void)
{
    const struct connection tcp = connection_open("127.0.0.1", "127.0.0.1");
    struct party party;
    int status = -1;

    rest_service();

    const pid_t child = fork();

    if (child == 0)
        _exit(take_turns(&party, tcp.server, false) && pattern_send(party.channel, 5000) == 5000
                  ? 0
                  : 1);
    CU_ASSERT(take_turns(&party, tcp.client, true));
    CU_ASSERT(waitpid(child, &status, 0) == child && status == 0);
    CU_ASSERT_EQUAL(await_failure(party.channel), REASON_LINK_FAILED);
    CU_ASSERT_EQUAL(pattern_take(party.channel, 5000), 5000);
    party_end(&party);
    connection_close(tcp);
}

UNIT_MAIN(TEST(succeeds_in_every_family_and_either_order),
          TEST(a_listening_socket_is_not_a_local_peer), TEST(a_plain_peer_is_no_peer),
          TEST(a_brief_caller_tries_once), TEST(a_refusal_reaches_the_other_end),
          TEST(a_caller_learns_of_an_older_listener), TEST(the_smaller_window_wins),
          TEST(refuses_other_versions_and_unsafe_files),
          TEST(silent_and_confused_callers_do_not_end_the_handshake),
          TEST(a_file_that_will_not_close_holds_nothing_up),
          TEST(a_dead_connection_does_not_greet_its_successor),
          TEST(a_file_size_limit_is_a_reason_and_no_signal),
          TEST(a_forked_child_keeps_nothing_and_disturbs_nothing),
          TEST(handshakes_and_cancellations_leave_nothing_behind),
          TEST(one_connection_gets_a_channel_again_and_again),
          TEST(connections_between_two_processes_share_a_peer),
          TEST(a_retired_peer_is_replaced_and_keeps_its_channels),
          TEST(a_peer_may_go_while_an_offer_is_on_its_way),
          TEST(two_processes_lose_no_wake_up_and_notice_death))
