/* Shared-memory meetings within one user. tests/shm/users.c has those between users. */
#include "base/own_fd.h"
#include "config/config.h"
#include "link/service.h"
#include "shm/owner.h"
#include "tests/shm/party.h"
#include "tests/unit/unit.h"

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

static bool carries(struct link *from, struct link *to, size_t length)
{
    const size_t sent = pattern_send(from, length);

    to->ops->progress(to, LINK_IN);
    return sent == length && pattern_receive(to, length, LINK_CONSUME) == length;
}

static bool have_met(struct ends *ends)
{
    return party_wait(&ends->listener) == REASON_NONE && party_wait(&ends->caller) == REASON_NONE &&
           carries(ends->caller.link, ends->listener.link, 100) &&
           carries(ends->listener.link, ends->caller.link, 100);
}

static bool call_succeeds(struct ends *ends)
{
    party_start(&ends->caller, ends->tcp.server, false, PATIENT);
    return have_met(ends);
}

static int call_as_stranger(const struct ends *ends)
{
    return stranger_call(&ends->listener.request.local, &ends->listener.request.peer);
}

static struct shm_greeting greeting_from(int tcp, uint64_t window)
{
    return (struct shm_greeting){SHM_MAGIC, SHM_VERSION, REASON_NONE, cookie_of(tcp), window};
}

static void meets_in_every_family_and_either_order(void)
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
        CU_ASSERT_FATAL(i % 2 ? have_met(&ends) : call_succeeds(&ends));
        CU_ASSERT(ends.caller.link->local && ends.caller.link->delivered);
        CU_ASSERT_EQUAL(ends.caller.link->receive_window, settings.window);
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
    CU_ASSERT(shm_owner_find(&server, &local, &owner) == REASON_NONE && !owner.held);
    CU_ASSERT(shm_owner_find(&local, &server, &owner) == REASON_NONE && owner.held);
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

static void the_smaller_window_wins(void)
{
    const uint64_t offers[] = {5000, 4 * settings.window};

    for (size_t i = 0; i < COUNT_OF(offers); i++) {
        const uint64_t agreed = i == 0 ? offers[i] : settings.window;
        const int file = shm_region_create(shm_region_size((uint32_t)offers[i]));
        struct ends ends;

        open_and_listen(&ends);

        const int fd = call_as_stranger(&ends);
        struct shm_greeting greeting = greeting_from(ends.tcp.server, offers[i]);

        CU_ASSERT(stranger_send(fd, &greeting, sizeof greeting, file, 1));
        CU_ASSERT_FATAL(party_wait(&ends.listener) == REASON_NONE);
        CU_ASSERT(read(fd, &greeting, sizeof greeting) > 0 && greeting.window == agreed);
        CU_ASSERT_EQUAL(pattern_send(ends.listener.link, agreed + 1), agreed);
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
    const size_t size = shm_region_size(SHM_WINDOW_MIN);
    const int small = shm_region_create(size - 1);
    const int unsealed = memfd_create("unsealed", MFD_ALLOW_SEALING);

    REQUIRE(ftruncate(unsealed, (off_t)size) == 0);
    CU_ASSERT_EQUAL(refusal_of(SHM_VERSION + 1, -1), REASON_VERSION);
    CU_ASSERT_EQUAL(refusal_of(SHM_VERSION, small), REASON_PROTOCOL);
    CU_ASSERT_EQUAL(refusal_of(SHM_VERSION, unsealed), REASON_PROTOCOL);
    own_fd_close(small);
    close(unsealed);
}

static void silent_and_confused_callers_do_not_end_the_meeting(void)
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

static void a_file_that_will_not_close_holds_nothing_up(void)
{
    struct ends ends;

    alarm(PATIENT_MS / 1000);
    open_and_listen(&ends);

    const struct shm_greeting greeting = greeting_from(ends.tcp.server, SHM_WINDOW_MIN);
    const int stranger = call_as_stranger(&ends);
    const int with_greeting = send_lingering_socket(stranger, &greeting, sizeof greeting);

    CU_ASSERT(stranger_gets_nothing(stranger));
    CU_ASSERT_FATAL(call_succeeds(&ends));

    const int on_doorbell = send_lingering_socket(ends.listener.link->fd, "", 1);

    CU_ASSERT_TRUE(ends.caller.link->ops->drain(ends.caller.link));
    CU_ASSERT_EQUAL(ends.caller.link->failure, REASON_PROTOCOL);
    close_ends(&ends);
    close(stranger);
    close(with_greeting);
    close(on_doorbell);
    alarm(0);
}

/* The listener's connection is reset, and a new one takes its four-tuple. */
static void a_dead_connection_does_not_meet_its_successor(void)
{
    const int port = listen_on("127.0.0.1");
    const int old = connect_to("127.0.0.1", port);
    struct ends ends = {.tcp = {.client = socket(AF_INET, SOCK_STREAM, 0)}};
    const struct meeting_request *const request = &ends.listener.request;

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

static void note_file_signal(void *pending)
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

    REQUIRE(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, limit.rlim_max}) == 0);
    open_and_listen(&ends);
    party_start(&ends.caller, ends.tcp.server, false, PATIENT);
    CU_ASSERT_EQUAL(party_wait(&ends.caller), REASON_RESOURCES);
    CU_ASSERT_EQUAL(party_wait(&ends.listener), REASON_RESOURCES);
    on_service(note_file_signal, &pending);
    CU_ASSERT_FALSE(pending);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    close_ends(&ends);
}

static void a_forked_child_keeps_nothing_and_disturbs_nothing(void)
{
    struct ends met;
    struct ends waiting;
    int status = -1;

    rest_service();

    const size_t descriptors = count_descriptors();

    open_and_listen(&met);
    open_and_listen(&waiting);
    CU_ASSERT_FATAL(call_succeeds(&met));
    service_pause();

    const pid_t child = fork();

    if (child == 0) {
        service_after_fork();
        shm_meeting.after_fork();
        _exit(count_link_mappings() == 0 && count_descriptors() == descriptors + 4 ? 0 : 1);
    }
    service_resume();
    CU_ASSERT(waitpid(child, &status, 0) == child && status == 0);
    CU_ASSERT_FALSE(met.caller.link->ops->drain(met.caller.link));
    CU_ASSERT(carries(met.caller.link, met.listener.link, 100) && call_succeeds(&waiting));
    close_ends(&met);
    close_ends(&waiting);
}

static void meetings_and_cancellations_leave_nothing_behind(void)
{
    rest_service();

    const size_t descriptors = count_descriptors();

    for (int i = 0; i < 100; i++) {
        struct ends ends;

        open_and_listen(&ends);
        party_start(&ends.caller, ends.tcp.server, false, PATIENT);
        CU_ASSERT(i % 2 || have_met(&ends));
        close_ends(&ends);
    }
    rest_service();
    CU_ASSERT_EQUAL(count_descriptors(), descriptors);
    CU_ASSERT_EQUAL(count_link_mappings(), 0);
}

UNIT_MAIN(TEST(meets_in_every_family_and_either_order),
          TEST(a_listening_socket_is_not_a_local_peer), TEST(a_plain_peer_is_no_peer),
          TEST(the_smaller_window_wins), TEST(refuses_other_versions_and_unsafe_files),
          TEST(silent_and_confused_callers_do_not_end_the_meeting),
          TEST(a_file_that_will_not_close_holds_nothing_up),
          TEST(a_dead_connection_does_not_meet_its_successor),
          TEST(a_file_size_limit_is_a_reason_and_no_signal),
          TEST(a_forked_child_keeps_nothing_and_disturbs_nothing),
          TEST(meetings_and_cancellations_leave_nothing_behind))
