/* Hosts on which the RDMA libraries would keep their caller waiting. The suite sets each one up. */
#include "sdp/sdp.h"
#include "tests/link/fixture.h"

#include <poll.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

/* The libraries wait for 5 s. */
#define SOON (4 * SECOND)

static void a_barred_node_is_no_device(void)
{
    const uint64_t began = clock_now();

    ends_describe(&a, &b);
    end_start(&a);
    CU_ASSERT_EQUAL(end_await_meeting(&a), REASON_NO_DEVICE);
    CU_ASSERT(clock_now() - began < SOON);
    end_close(&a);
}

static void another_devices_barred_node_does_not_matter(void)
{
    open_link();
    CU_ASSERT(send_some(&a, 9) == 9 && take_exactly(&b, 9, LINK_CONSUME));
    close_sound_link();
}

static bool a_child_stays_on_tcp(void)
{
    int status = -1;

    service_pause();

    const pid_t child = fork();

    if (child == 0) {
        service_after_fork();
        sdp_meeting.after_fork();
        service_resume();
        ends_describe(&a, &b);
        end_start(&b);
        _exit(end_await_meeting(&b) != REASON_NO_DEVICE);
    }
    service_resume();
    return waitpid(child, &status, 0) == child && status == 0;
}

/* It needs RoCE, and a /run of its own. */
static void a_silent_ibacm_holds_nothing_else_up(void)
{
    const struct sockaddr_un address = {AF_UNIX, "/run/ibacm.sock"};
    const int daemon = socket(AF_UNIX, SOCK_STREAM, 0);
    struct pollfd asked = {.fd = daemon, .events = POLLIN};

    CU_ASSERT_FATAL(bind(daemon, (const void *)&address, sizeof address) == 0 &&
                    listen(daemon, 1) == 0);
    ends_describe(&a, &b);
    end_start(&a);
    end_start(&b);
    CU_ASSERT_EQUAL(poll(&asked, 1, PATIENCE / MILLISECOND), 1);

    const int question = accept(daemon, NULL, NULL);

    CU_ASSERT(service_is_free() && a_child_stays_on_tcp());
    shutdown(question, SHUT_WR);
    CU_ASSERT(!end_await_meeting(&a) && !end_await_meeting(&b));
    close_link();
    close(question);
    close(daemon);
    unlink(address.sun_path);
}

UNIT_MAIN(TEST(a_barred_node_is_no_device), TEST(another_devices_barred_node_does_not_matter),
          TEST(a_silent_ibacm_holds_nothing_else_up))
