/*
 * Connections to one port, one after another, each of so many 64-byte requests or of one download.
 * Prints connections a second, and whether one more such connection ends on shared memory.
 */
#include "bench/tools/tool.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define ARGUMENTS "requests|download COUNT|BYTES SECONDS"
#define REQUEST 64

static char buffer[128 * 1024];
static size_t requests = 1;
static size_t reply = REQUEST;

static void serve(int listener)
{
    for (;;) {
        const int fd = accept_from(listener);

        while (receive_all(fd, buffer, REQUEST))
            for (size_t done = 0; done < reply; done += sizeof buffer)
                send_all(fd, buffer, min_size(reply - done, sizeof buffer));
        close(fd);
    }
}

static int converse(int listener)
{
    const int fd = connect_to(listener);

    for (size_t i = 0; i < requests; i++) {
        send_all(fd, buffer, REQUEST);
        for (size_t done = 0; done < reply; done += sizeof buffer)
            MUST(receive_all(fd, buffer, min_size(reply - done, sizeof buffer)));
    }
    return fd;
}

static double rate_over(int listener, double seconds)
{
    const uint64_t start = clock_now();
    double made = 0;
    double elapsed;

    do {
        close(converse(listener));
        made++;
        elapsed = (double)(clock_now() - start) / SECOND;
    } while (elapsed < seconds);
    return made / elapsed;
}

int main(int argc, char **argv)
{
    if (argc != 4 || (strcmp(argv[1], "requests") != 0 && strcmp(argv[1], "download") != 0))
        usage(ARGUMENTS);
    *(strcmp(argv[1], "requests") == 0 ? &requests : &reply) = strtoul(argv[2], NULL, 10);

    const double seconds = strtod(argv[3], NULL);
    const int listener = listen_anywhere(AF_INET);
    const pid_t server = fork_partner();

    if (server == 0)
        serve(listener);
    rate_over(listener, seconds / 5);
    printf("rate=%f ", rate_over(listener, seconds));
    printf("shifted=%d\n", is_on_shared_memory(converse(listener)));
    MUST(kill(server, SIGKILL) == 0 && waitpid(server, NULL, 0) == server);
    return 0;
}
