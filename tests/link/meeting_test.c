/* Who meets whom, and what is left afterwards. */
#include "tests/link/fixture.h"

#include <arpa/inet.h>
#include <dirent.h>

#define SHORT_WAIT (300 * MILLISECOND)

static void exchange(struct end *one, struct end *other)
{
    CU_ASSERT(AWAIT(one, LINK_OUT, link->writable) && send_some(one, 100) == 100);
    CU_ASSERT(take_exactly(other, 100, LINK_CONSUME));
}

static void identities_agree_and_differ(void)
{
    uint8_t first[LINK_IDENTITY_SIZE];

    open_link();
    memcpy(first, a.link->identity, sizeof first);
    CU_ASSERT(memcmp(first, b.link->identity, sizeof first) == 0);
    CU_ASSERT(a.link->carrier == CARRIER_RDMA && !a.link->local && a.link->device[0] != '\0');
    close_sound_link();
    open_link();
    CU_ASSERT(memcmp(first, b.link->identity, sizeof first) != 0);
    close_sound_link();
}

static void the_caller_waits_for_a_late_listener(void)
{
    const struct timespec lateness = {.tv_nsec = 100 * MILLISECOND};

    ends_describe(&a, &b);
    end_start(&b);
    nanosleep(&lateness, NULL);
    end_start(&a);
    CU_ASSERT_FATAL(end_await_meeting(&a) == REASON_NONE && end_await_meeting(&b) == REASON_NONE);
    exchange(&a, &b);
    close_sound_link();
}

static void another_connections_caller_is_refused(void)
{
    ends_describe(&a, &b);
    a.request.deadline = b.request.deadline = clock_now() + SHORT_WAIT;
    b.request.local.v4.sin_port = htons(1);
    end_start(&a);
    end_start(&b);
    CU_ASSERT_EQUAL(end_await_meeting(&a), REASON_NO_PEER);
    CU_ASSERT_EQUAL(end_await_meeting(&b), REASON_NO_PEER);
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
    CU_ASSERT_FATAL(ends_meet(&c, &d));
    end_start(&b);
    CU_ASSERT_FATAL(end_await_meeting(&a) == REASON_NONE && end_await_meeting(&b) == REASON_NONE);
    CU_ASSERT(memcmp(a.link->identity, b.link->identity, LINK_IDENTITY_SIZE) == 0);
    exchange(&a, &b);
    exchange(&d, &c);
    end_close(&c);
    end_close(&d);
    close_sound_link();
}

static void loopback_is_never_listened_on(void)
{
    ends_describe(&a, &b);
    a.request.local.v4 = (struct sockaddr_in){AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}, {0}};
    end_start(&a);
    CU_ASSERT_EQUAL(end_await_meeting(&a), REASON_NO_DEVICE);
    end_close(&a);

    a = (struct end){.request = a.request};
    a.request.refusal = REASON_ENCRYPTED;
    end_start(&a);
    CU_ASSERT_EQUAL(end_await_meeting(&a), REASON_ENCRYPTED);
    end_close(&a);
}

static void either_end_can_refuse(void)
{
    for (int refusers = 1; refusers <= 3; refusers++) {
        ends_describe(&a, &b);
        a.request.refusal = refusers & 1 ? REASON_ENCRYPTED : REASON_NONE;
        b.request.refusal = refusers & 2 ? REASON_ENCRYPTED : REASON_NONE;
        end_start(&a);
        end_start(&b);
        CU_ASSERT_EQUAL(end_await_meeting(&a), REASON_ENCRYPTED);
        CU_ASSERT_EQUAL(end_await_meeting(&b), REASON_ENCRYPTED);
        CU_ASSERT(!a.link && !b.link && clock_now() < a.request.deadline);
        close_link();
    }
}

static void a_refusal_ends_no_other_connections_meeting(void)
{
    for (int i = 0; i < 2; i++) {
        struct end *const refuser = i ? &a : &b;

        ends_describe(&a, &b);
        a.request.deadline = b.request.deadline = clock_now() + SHORT_WAIT;
        b.request.local.v4.sin_port = htons(1);
        refuser->request.refusal = REASON_ENCRYPTED;
        end_start(&a);
        end_start(&b);
        CU_ASSERT_EQUAL(end_await_meeting(refuser), REASON_ENCRYPTED);
        CU_ASSERT_EQUAL(end_await_meeting(i ? &b : &a), REASON_NO_PEER);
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

static void cancelled_meetings_leave_nothing(void)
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
    }
    CU_ASSERT(service_await_end(clock_now() + PATIENCE));
    CU_ASSERT_EQUAL(count_descriptors(), before);
}

UNIT_MAIN(TEST(identities_agree_and_differ), TEST(the_caller_waits_for_a_late_listener),
          TEST(another_connections_caller_is_refused), TEST(two_connections_share_a_port),
          TEST(loopback_is_never_listened_on), TEST(either_end_can_refuse),
          TEST(a_refusal_ends_no_other_connections_meeting), TEST(cancelled_meetings_leave_nothing))
