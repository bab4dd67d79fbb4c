/* Who gets a channel to whom, and what is left afterwards. */
#include "tests/link/fixture.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#define SHORT_WAIT (300 * MILLISECOND)

static void identities_agree_and_differ(void)
{
    uint8_t first[PEER_IDENTITY_SIZE];

    open_link();
    memcpy(first, a.channel->identity, sizeof first);
    CU_ASSERT(memcmp(first, b.channel->identity, sizeof first) == 0);
    CU_ASSERT(a.channel->peer->carrier == CARRIER_RDMA && !a.channel->lossless &&
              a.channel->peer->device[0] != '\0');
    close_sound_link();
    open_link();
    CU_ASSERT(memcmp(first, b.channel->identity, sizeof first) != 0);
    close_sound_link();
}

static void the_caller_waits_for_a_late_listener(void)
{
    const struct timespec lateness = {.tv_sec = 2};

    ends_describe(&a, &b);
    end_start(&b);
    nanosleep(&lateness, NULL);
    end_start(&a);
    CU_ASSERT_FATAL(end_await_handshake(&a) == REASON_NONE &&
                    end_await_handshake(&b) == REASON_NONE);
    CU_ASSERT(passes(&a, &b, 100));
    close_sound_link();
}

/* Makes the connection that `a` and `b` describe, where their addresses are this host's. */
static int connect_by_tcp(void)
{
    const socklen_t size = sizeof(union endpoint);
    const int family = a.request.local.any.sa_family;
    const int server = socket(family, SOCK_STREAM, 0);

    a.tcp = socket(family, SOCK_STREAM, 0);
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){true}, sizeof(int));
    b.request.local.v4.sin_port = 0;
    CU_ASSERT_FATAL(bind(server, &b.request.local.any, size) == 0 && listen(server, 1) == 0 &&
                    getsockname(server, &b.request.local.any, &(socklen_t){size}) == 0 &&
                    connect(a.tcp, &b.request.local.any, size) == 0 &&
                    getsockname(a.tcp, &a.request.local.any, &(socklen_t){size}) == 0);
    a.request.peer = b.request.local;
    b.request.peer = a.request.local;
    return server;
}

/* On Soft-iWARP, the end that goes first leaves a TCP connection in TIME_WAIT on its port. */
static void a_port_serves_again_at_once(void)
{
    ends_describe(&a, &b);

    const int server = getenv("LINK_ADDRESS1") ? connect_by_tcp() : -1;
    const struct end listener = a;
    const struct end caller = b;

    for (int round = 0; round < 30; round++) {
        a = listener;
        b = caller;
        a.request.deadline = b.request.deadline = clock_now() + PATIENCE;
        CU_ASSERT_FATAL(ends_connect(&a, &b));
        CU_ASSERT(passes(&a, &b, 100));
        end_close(round % 3 ? &a : &b);
        end_close(round % 3 ? &b : &a);
        ends_forget_peers();
    }
    if (server >= 0)
        CU_ASSERT(close(a.tcp) == 0 && close(server) == 0);
}

static void another_connections_caller_is_refused(void)
{
    ends_describe(&a, &b);
    a.request.deadline = b.request.deadline = clock_now() + SHORT_WAIT;
    b.request.local.v4.sin_port = htons(1);
    end_start(&a);
    end_start(&b);
    CU_ASSERT_EQUAL(end_await_handshake(&a), REASON_NO_PEER);
    CU_ASSERT_EQUAL(end_await_handshake(&b), REASON_NO_PEER);
    close_link();
}

static void two_connections_share_a_port(void)
{
    static struct end c, d;

    ends_describe(&a, &b);
    c = a;
    d = b;
    c.request.peer.v4.sin_port = d.request.local.v4.sin_port = htons(1);
    end_start(&a);
    CU_ASSERT_FATAL(ends_connect(&c, &d));
    end_start(&b);
    CU_ASSERT_FATAL(end_await_handshake(&a) == REASON_NONE &&
                    end_await_handshake(&b) == REASON_NONE);
    CU_ASSERT(memcmp(a.channel->identity, b.channel->identity, PEER_IDENTITY_SIZE) == 0);
    CU_ASSERT(passes(&a, &b, 100));
    CU_ASSERT(passes(&d, &c, 100));
    end_close(&c);
    end_close(&d);
    close_sound_link();
}

static void loopback_is_never_listened_on(void)
{
    ends_describe(&a, &b);
    a.request.local.v4 = (struct sockaddr_in){AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}, {0}};
    end_start(&a);
    CU_ASSERT_EQUAL(end_await_handshake(&a), REASON_NO_DEVICE);
    end_close(&a);

    a = (struct end){.request = a.request, .tcp = -1};
    a.request.refusal = REASON_ENCRYPTED;
    end_start(&a);
    CU_ASSERT_EQUAL(end_await_handshake(&a), REASON_ENCRYPTED);
    end_close(&a);
}

static void either_end_can_refuse(void)
{
    for (int refusers = 1; refusers <= 3; refusers++) {
        ends_describe(&a, &b);
        a.request.refusal = refusers & 1 ? REASON_ENCRYPTED : REASON_NONE;
        b.request.refusal = refusers & 2 ? REASON_ENCRYPTED : REASON_NONE;
        a.request.detail = refusers & 1 ? DETAIL_IPSEC : DETAIL_NONE;
        b.request.detail = refusers & 2 ? DETAIL_TUNNEL : DETAIL_NONE;
        end_start(&a);
        end_start(&b);
        CU_ASSERT_EQUAL(end_await_handshake(&a), REASON_ENCRYPTED);
        CU_ASSERT_EQUAL(end_await_handshake(&b), REASON_ENCRYPTED);
        CU_ASSERT_EQUAL(a.request.detail, refusers & 1 ? DETAIL_IPSEC : detail_far(DETAIL_TUNNEL));
        CU_ASSERT_EQUAL(b.request.detail, refusers & 2 ? DETAIL_TUNNEL : detail_far(DETAIL_IPSEC));
        CU_ASSERT(!a.channel && !b.channel && clock_now() < a.request.deadline);
        close_link();
    }
}

static void a_refusal_ends_no_other_connections_handshake(void)
{
    for (int i = 0; i < 2; i++) {
        struct end *const refuser = i ? &a : &b;

        ends_describe(&a, &b);
        a.request.deadline = b.request.deadline = clock_now() + SHORT_WAIT;
        b.request.local.v4.sin_port = htons(1);
        refuser->request.refusal = REASON_ENCRYPTED;
        end_start(&a);
        end_start(&b);
        CU_ASSERT_EQUAL(end_await_handshake(refuser), REASON_ENCRYPTED);
        CU_ASSERT_EQUAL(end_await_handshake(i ? &b : &a), REASON_NO_PEER);
        close_link();
    }
}

static size_t count_descriptors(void)
{
    DIR *const folder = opendir("/proc/self/fd");
    size_t count = 0;

    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

static void cancelled_handshakes_leave_nothing(void)
{
    open_link();
    close_link();
    CU_ASSERT_FATAL(service_await_end(clock_now() + PATIENCE));

    const size_t before = count_descriptors();

    for (long i = 0; i < 20; i++) {
        const struct timespec pause = {.tv_nsec = i * i * 50 * (long)MICROSECOND};

        ends_describe(&a, &b);
        end_start(&a);
        end_start(&b);
        nanosleep(&pause, NULL);
        end_close(i % 2 ? &a : &b);
        end_close(i % 2 ? &b : &a);
        ends_forget_peers();
    }
    CU_ASSERT(service_await_end(clock_now() + PATIENCE));
    CU_ASSERT_EQUAL(count_descriptors(), before);
}

UNIT_MAIN(TEST(identities_agree_and_differ), TEST(the_caller_waits_for_a_late_listener),
          TEST(a_port_serves_again_at_once), TEST(another_connections_caller_is_refused),
          TEST(two_connections_share_a_port), TEST(loopback_is_never_listened_on),
          TEST(either_end_can_refuse), TEST(a_refusal_ends_no_other_connections_handshake),
          TEST(cancelled_handshakes_leave_nothing))
