/* A forked child and its parent's channels. It needs the kernel's devices. */
#include "event/sleep.h"
#include "sdp/service/sdp.h"
#include "tests/link/fixture.h"

#include <sys/wait.h>
#include <unistd.h>

/* Counts the mappings of the device, and gives the start of the last one. */
static size_t find_queues(const volatile char **last)
{
    FILE *const maps = fopen("/proc/self/maps", "r");
    char line[256];
    size_t count = 0;

    while (maps && fgets(line, sizeof line, maps)) {
        void *start;

        if (strstr(line, "/dev/infiniband/") && sscanf(line, "%p", &start) == 1) {
            *last = start;
            count++;
        }
    }
    if (maps)
        fclose(maps);
    return count;
}

/* A provider may still look at the parent's queues, and must find nothing in them. */
static bool child_makes_a_link(void)
{
    static struct end c, d;
    const volatile char *queue = NULL;

    find_queues(&queue);
    service_after_fork();
    sleep_after_fork();
    sdp_handshake.after_fork();
    service_resume();
    ends_describe(&c, &d);
    return queue && *queue == 0 && find_queues(&queue) == 0 && ends_connect(&c, &d) &&
           send_some(&c, 9) == 9 && take_exactly(&d, 9, CHANNEL_CONSUME);
}

static void a_child_makes_links_of_its_own(void)
{
    int status = -1;

    open_link();
    service_pause();

    const pid_t child = fork();

    if (child == 0)
        _exit(child_makes_a_link() ? 0 : 1);
    service_resume();
    CU_ASSERT(waitpid(child, &status, 0) == child && status == 0);
    CU_ASSERT(send_some(&a, 100) == 100 && take_exactly(&b, 100, CHANNEL_CONSUME));
    close_sound_link();
}

UNIT_MAIN(TEST(a_child_makes_links_of_its_own))
