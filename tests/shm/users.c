/*
 * Shared-memory meetings between users, over connections that the test makes. It needs root, to
 * start processes as others; tests/suites/15-shm runs it in a guest if it has to.
 */
#include "base/own_fd.h"
#include "shm/owner.h"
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
    return party_wait(&party) == REASON_NONE && pattern_send(party.link, 1000) == 1000;
}

static bool receives_from(struct party *party, pid_t child)
{
    if (party_wait(party) != REASON_NONE || !succeeds(child))
        return false;
    party->link->ops->progress(party->link, LINK_IN);
    return pattern_receive(party->link, 1000, LINK_CONSUME) == 1000;
}

/* Changing a socket's owner is as good as having had that user accept it. */
static void owners_meet_whoever_they_are(void)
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
    const struct shm_greeting greeting = {.cookie = cookie_of(tcp.server),
                                          .window = SHM_WINDOW_MIN};
    const int file = shm_region_create(shm_region_size(SHM_WINDOW_MIN));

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

UNIT_MAIN(TEST(owners_meet_whoever_they_are),
          TEST(another_user_who_calls_gets_nothing_and_spoils_nothing),
          TEST(another_user_who_listens_gets_nothing_and_only_delays),
          TEST(unmapped_users_are_not_taken_for_each_other))
