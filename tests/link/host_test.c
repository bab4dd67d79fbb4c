/* Hosts on which the RDMA libraries would keep their caller waiting. The suite sets each one up. */
#include "tests/link/fixture.h"

#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

/* The libraries wait for 5 s. */
#define SOON (4 * SECOND)

static void a_barred_node_is_no_device(void)
{
    const uint64_t began = clock_now();

    ends_describe(&a, &b);
    end_start(&a);
    CU_ASSERT_EQUAL(end_await_handshake(&a), REASON_NO_DEVICE);
    CU_ASSERT(clock_now() - began < SOON);
    end_close(&a);
}

static void another_devices_barred_node_does_not_matter(void)
{
    open_link();
    CU_ASSERT(send_some(&a, 9) == 9 && take_exactly(&b, 9, CHANNEL_CONSUME));
    close_sound_link();
}

/* It needs RoCE, and a /run of its own. */
static void ibacm_is_not_asked(void)
{
    const struct sockaddr_un address = {AF_UNIX, "/run/ibacm.sock"};
    const int daemon = socket(AF_UNIX, SOCK_STREAM, 0);

    CU_ASSERT_FATAL(bind(daemon, (const void *)&address, sizeof address) == 0 &&
                    listen(daemon, 1) == 0);
    open_link();
    CU_ASSERT_EQUAL(poll(&(struct pollfd){.fd = daemon, .events = POLLIN}, 1, 0), 0);
    close_sound_link();
    close(daemon);
    unlink(address.sun_path);
}

UNIT_MAIN(TEST(a_barred_node_is_no_device), TEST(another_devices_barred_node_does_not_matter),
          TEST(ibacm_is_not_asked))
