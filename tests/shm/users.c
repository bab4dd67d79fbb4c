/*
 * Shared-memory handshakes between users, over connections that the test makes. It needs root, to
 * start processes as others; tests/suites/15-shm runs it in a guest if it has to.
 */
#include "base/os/own_fd.h"
#include "shm/handshake/owner.h"
#include "tests/shm/party.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SOMEBODY 60001
#define NOBODY 65534

static struct connection tcp;
static union endpoint client;
static union endpoint server;

/* A pipe from the latest child to the parent. */
static int readiness[2];

static void open_connection(void)
{
    tcp = connection_open("127.0.0.1", "127.0.0.1");
    client = local_of(tcp.client);
    server = local_of(tcp.server);
}

static void tell_ready(void)
{
    REQUIRE(write(readiness[1], "", 1) == 1);
}

/* Returns once `work` has called tell_ready(), or has ended. */
static pid_t start_as(uid_t user, bool (*work)(void))
{
    char byte;

    rest_service();
    REQUIRE(pipe(readiness) == 0);

    const pid_t child = fork();

    if (child == 0) {
        REQUIRE(setresgid(user, user, user) == 0 && setresuid(user, user, user) == 0);
        _exit(work() ? 0 : 1);
    }
    close(readiness[1]);
    REQUIRE(child > 0 && read(readiness[0], &byte, 1) >= 0);
    close(readiness[0]);
    return child;
}

static bool succeeds(pid_t child)
{
    int status = -1;

    return waitpid(child, &status, 0) == child && status == 0;
}

static bool send_as_caller(void)
{
    struct party party;

    party_start(&party, tcp.server, false, PATIENT);
    tell_ready();
    return party_wait(&party) == REASON_NONE && pattern_send(party.channel, 1000) == 1000;
}

static bool receives_from(struct party *party, pid_t child)
{
    if (party_wait(party) != REASON_NONE || !succeeds(child))
        return false;
    party->channel->ops->progress(party->channel, CHANNEL_IN);
    return pattern_receive(party->channel, 1000, CHANNEL_CONSUME) == 1000;
}

/* Changing a socket's owner is as good as having had that user accept it. */
static void owners_get_a_channel_whoever_they_are(void)
{
    const uid_t users[] = {SOMEBODY, NOBODY};

    for (size_t i = 0; i < COUNT_OF(users); i++) {
        struct party party;

        open_connection();
        REQUIRE(fchown(tcp.server, users[i], users[i]) == 0);

        const pid_t child = start_as(users[i], send_as_caller);

        party_start(&party, tcp.client, true, PATIENT);
        CU_ASSERT(receives_from(&party, child));
        party_end(&party);
        connection_close(tcp);
    }
}

/* Its greeting would be accepted from the right user. */
static bool call_with_a_perfect_greeting(void)
{
    const int file = shm_arena_create(SHM_WINDOW_MIN);
    const struct shm_greeting greeting = stranger_offer(tcp.server, file, SHM_WINDOW_MIN);

    tell_ready();

    const int fd = stranger_call(&client, &server);

    shm_greeting_send(fd, greeting, file);
    return stranger_gets_nothing(fd);
}

static void another_user_who_calls_gets_nothing_and_spoils_nothing(void)
{
    struct party listener;
    struct party caller;

    open_connection();

    const pid_t child = start_as(SOMEBODY, call_with_a_perfect_greeting);

    party_start(&listener, tcp.client, true, PATIENT);
    CU_ASSERT_FATAL(succeeds(child));
    party_start(&caller, tcp.server, false, PATIENT);
    CU_ASSERT(party_wait(&listener) == REASON_NONE && party_wait(&caller) == REASON_NONE);
    party_end(&listener);
    party_end(&caller);
    connection_close(tcp);
}

static bool listen_under_the_name(void)
{
    const int door = stranger_listen(&client, &server);

    tell_ready();
    REQUIRE(is_readable(door, PATIENT_MS));
    return stranger_gets_nothing(accept(door, NULL, NULL));
}

static void another_user_who_listens_gets_nothing_and_only_delays(void)
{
    struct party listener;
    struct party caller;

    open_connection();

    const pid_t child = start_as(SOMEBODY, listen_under_the_name);

    party_start(&listener, tcp.client, true, PATIENT);
    party_start(&caller, tcp.server, false, PATIENT);
    CU_ASSERT_FATAL(succeeds(child));
    CU_ASSERT(party_wait(&listener) == REASON_NONE && party_wait(&caller) == REASON_NONE);
    party_end(&listener);
    party_end(&caller);
    connection_close(tcp);
}

/* In this namespace the owner of the far socket and the stranger both look like NOBODY. */
static bool listen_in_a_user_namespace(void)
{
    char map[32];
    struct party party;
    const int length = snprintf(map, sizeof map, "0 %d 1", SOMEBODY);

    REQUIRE(prctl(PR_SET_DUMPABLE, 1) == 0 && unshare(CLONE_NEWUSER) == 0);
    REQUIRE(write(open("/proc/self/uid_map", O_WRONLY), map, (size_t)length) == length);
    party_start(&party, tcp.client, true, PATIENT);
    tell_ready();
    REQUIRE(is_readable(tcp.client, PATIENT_MS));
    party_end(&party);
    return !party.finished && shm_owner_is_one_user(0) && !shm_owner_is_one_user(NOBODY);
}

static void unmapped_users_are_not_taken_for_each_other(void)
{
    open_connection();
    REQUIRE(fchown(tcp.client, SOMEBODY, SOMEBODY) == 0);

    const pid_t listener = start_as(SOMEBODY, listen_in_a_user_namespace);

    CU_ASSERT(succeeds(start_as(SOMEBODY + 1, call_with_a_perfect_greeting)));
    REQUIRE(write(tcp.server, "", 1) == 1);
    CU_ASSERT(succeeds(listener));
    connection_close(tcp);
}

static struct {
    bool listens;
    uint64_t timeout;
    enum reason outcome;
} role;

static bool exchanges(struct channel *channel)
{
    REQUIRE(pattern_send(channel, 1000) == 1000);
    while (channel->arrived == 0)
        REQUIRE(doze_until(channel, CHANNEL_IN, NULL));
    return pattern_take(channel, 1000) == 1000;
}

static bool play_role(void)
{
    const size_t descriptors = count_descriptors();
    struct party party;

    party_start(&party, role.listens ? tcp.client : tcp.server, role.listens, role.timeout);
    tell_ready();

    const bool as_expected =
        party_wait(&party) == role.outcome && (!party.channel || exchanges(party.channel));

    party_end(&party);
    rest_service();
    return as_expected && count_descriptors() == descriptors;
}

static pid_t start_end(uid_t user, bool listens, enum reason outcome)
{
    role.listens = listens;
    role.timeout = outcome ? 2 * SECOND : PATIENT;
    role.outcome = outcome;
    return start_as(user, play_role);
}

/* Root owns both sockets. */
static bool ends_come_to(uid_t listening_user, uid_t calling_user, enum reason outcome)
{
    open_connection();

    const pid_t listener = start_end(listening_user, true, outcome);
    const bool caller_agrees = succeeds(start_end(calling_user, false, outcome));
    const bool listener_agrees = succeeds(listener);

    connection_close(tcp);
    return caller_agrees && listener_agrees;
}

static void an_end_that_changed_its_user_shows_a_token(void)
{
    CU_ASSERT(ends_come_to(SOMEBODY, 0, REASON_NONE));
    CU_ASSERT(ends_come_to(0, SOMEBODY, REASON_NONE));
}

static void two_that_changed_need_to_be_one_user(void)
{
    CU_ASSERT(ends_come_to(SOMEBODY, SOMEBODY, REASON_NONE));
    CU_ASSERT(ends_come_to(SOMEBODY, SOMEBODY + 1, REASON_UNPROVEN));
}

enum bluff {
    BLUFF_SILENCE,
    BLUFF_NO_FILE,
    BLUFF_OWN_SOCKET,
    BLUFF_NEAR_SOCKET, /* the right owner, and what a partner of that end was once shown */
    BLUFF_NO_SOCKET,
    BLUFF_NO_PATH, /* the right socket itself, whose close could linger */
    BLUFF_COUNT,
};

static enum bluff bluff;

/* `role` is the honest end's. */
static int file_of_bluff(void)
{
    if (bluff == BLUFF_OWN_SOCKET)
        return token_of(socket(AF_INET, SOCK_STREAM, 0));
    if (bluff == BLUFF_NEAR_SOCKET)
        return token_of(role.listens ? tcp.client : tcp.server);
    if (bluff == BLUFF_NO_SOCKET)
        return open("/", O_PATH);
    return role.listens ? tcp.server : tcp.client;
}

static bool try_bluff(void)
{
    const int door = role.listens ? -1 : stranger_listen(&client, &server);
    const int pages = role.listens ? shm_arena_create(SHM_WINDOW_MIN) : -1;
    const struct shm_greeting greeting =
        stranger_offer(role.listens ? tcp.server : tcp.client, pages, SHM_WINDOW_MIN);

    tell_ready();

    const int fd = role.listens ? stranger_call(&client, &server) : accept(door, NULL, NULL);

    if (bluff != BLUFF_SILENCE) {
        stranger_send(fd, "", 1, file_of_bluff(), bluff != BLUFF_NO_FILE);
        shm_greeting_send(fd, greeting, pages);
    }
    return stranger_gets_nothing(fd);
}

/* The honest end has a token to give away, and afterwards still gets its channel. */
static void a_stranger_without_the_token_gets_nothing(void)
{
    for (int i = 0; i < 2 * BLUFF_COUNT; i++) {
        const bool listens = i % 2;

        open_connection();
        bluff = (enum bluff)(i / 2);
        role.listens = listens;

        const pid_t stranger = start_as(SOMEBODY + 1, try_bluff);
        const pid_t honest = start_end(SOMEBODY, listens, REASON_NONE);

        CU_ASSERT(succeeds(stranger));
        CU_ASSERT(succeeds(start_end(0, !listens, REASON_NONE)));
        CU_ASSERT(succeeds(honest));
        connection_close(tcp);
    }
}

static bool call_and_get_only_a_token(void)
{
    const int file = shm_arena_create(SHM_WINDOW_MIN);
    const struct shm_greeting greeting = stranger_offer(tcp.server, file, SHM_WINDOW_MIN);
    const int fd = stranger_call(&client, &server);
    char bytes[sizeof greeting];

    shm_greeting_send(fd, greeting, file);
    return read(fd, bytes, sizeof bytes) == 1 && stranger_gets_nothing(fd);
}

static void being_the_same_user_is_no_proof(void)
{
    open_connection();

    const pid_t honest = start_end(SOMEBODY, true, REASON_UNPROVEN);

    CU_ASSERT(succeeds(start_as(SOMEBODY, call_and_get_only_a_token)));
    CU_ASSERT(succeeds(honest));
    connection_close(tcp);
}

/* As if its own connection had been reset, and somebody else's had taken the four-tuple. */
static bool start_with_another_socket(void)
{
    struct party party;

    party_prepare(&party, tcp.client, true, PATIENT);
    party.tcp = tcp.server;
    party_launch(&party);
    return party.finished && party.reason == REASON_UNPROVEN;
}

static void an_end_must_hold_its_own_socket(void)
{
    open_connection();
    CU_ASSERT(succeeds(start_as(SOMEBODY, start_with_another_socket)));
    connection_close(tcp);
}

UNIT_MAIN(TEST(owners_get_a_channel_whoever_they_are),
          TEST(another_user_who_calls_gets_nothing_and_spoils_nothing),
          TEST(another_user_who_listens_gets_nothing_and_only_delays),
          TEST(unmapped_users_are_not_taken_for_each_other),
          TEST(an_end_that_changed_its_user_shows_a_token),
          TEST(two_that_changed_need_to_be_one_user),
          TEST(a_stranger_without_the_token_gets_nothing), TEST(being_the_same_user_is_no_proof),
          TEST(an_end_must_hold_its_own_socket))
