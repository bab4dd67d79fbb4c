#include "bench/tools/tool.h"

#include "base/reason.h"
#include "base/record.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void give_up(const char *what)
{
    fprintf(stderr, "%s: %s failed (last error: %s)\n", program_invocation_short_name, what,
            strerror(errno));
    exit(1);
}

void usage(const char *arguments)
{
    fprintf(stderr, "usage: %s %s\n", program_invocation_short_name, arguments);
    exit(2);
}

pid_t fork_partner(void)
{
    const pid_t partner = fork();

    MUST(partner >= 0);
    if (partner == 0)
        MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    return partner;
}

void await_partner(pid_t partner)
{
    int status = -1;

    MUST(waitpid(partner, &status, 0) == partner && status == 0);
}

int listen_at(const void *address, size_t length)
{
    const struct sockaddr *const at = address;
    const int fd = socket(at->sa_family, SOCK_STREAM, 0);
    const int on = 1;

    MUST(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    MUST(bind(fd, at, (socklen_t)length) == 0 && listen(fd, SOMAXCONN) == 0);
    return fd;
}

int listen_anywhere(int family)
{
    const struct sockaddr_in address = {.sin_family = (sa_family_t)family,
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};

    return listen_at(&address, family == AF_INET ? sizeof address : sizeof(sa_family_t));
}

/* A Unix socket has no such option, and no such delay. */
static int without_delay(int fd)
{
    const int on = 1;

    MUST(fd >= 0);
    MUST(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 || errno == EOPNOTSUPP);
    return fd;
}

int connect_at(const void *address, size_t length)
{
    const struct sockaddr *const at = address;
    const int fd = without_delay(socket(at->sa_family, SOCK_STREAM, 0));

    MUST(connect(fd, at, (socklen_t)length) == 0);
    return fd;
}

int connect_to(int listener)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;

    MUST(getsockname(listener, (struct sockaddr *)&address, &length) == 0);
    return connect_at(&address, length);
}

int accept_from(int listener)
{
    return without_delay(accept(listener, NULL, NULL));
}

void send_all(int fd, const char *bytes, size_t length)
{
    MUST(send(fd, bytes, length, 0) == (ssize_t)length);
}

bool receive_all(int fd, char *bytes, size_t length)
{
    while (length > 0) {
        const ssize_t got = recv(fd, bytes, length, 0);

        MUST(got >= 0);
        if (got == 0)
            return false;
        bytes += got;
        length -= (size_t)got;
    }
    return true;
}

bool awaits_shift(int fd)
{
    struct record record;
    socklen_t length = sizeof record;

    if (getsockopt(fd, SOL_SHUNT, SHUNT_RECORD, &record, &length) != 0)
        return false;

    /* "no-peer" is also the reason while the meeting lasts. A busy machine can send one back. */
    if (record.shifts == 0 && record.reason > REASON_SHORT && record.reason != REASON_NO_PEER &&
        record.reason != REASON_LATE) {
        fprintf(stderr, "%s: a connection stays on TCP: %s\n", program_invocation_short_name,
                reason_text(record.reason));
        exit(1);
    }
    return record.sending_on == CARRIER_TCP || record.receiving_on == CARRIER_TCP;
}

bool is_on_shared_memory(int fd)
{
    struct record record;
    socklen_t length = sizeof record;

    return getsockopt(fd, SOL_SHUNT, SHUNT_RECORD, &record, &length) == 0 &&
           record.receiving_on == CARRIER_SHM;
}

double cpu_nanoseconds(pid_t process)
{
    struct timespec used;
    clockid_t clock;

    MUST(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &used) == 0);
    return (double)used.tv_sec * SECOND + (double)used.tv_nsec;
}

double sum_in_file(const char *path, const char *label)
{
    FILE *const file = fopen(path, "re");
    char line[256];
    double total = 0;

    if (!file)
        return 0;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0)
            total += strtod(line + strlen(label), NULL);
    fclose(file);
    return total;
}

static int compare(const void *a, const void *b)
{
    const uint64_t first = *(const uint64_t *)a;
    const uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

uint64_t percentile(uint64_t *values, size_t count, unsigned percent)
{
    qsort(values, count, sizeof *values, compare);
    return values[(count - 1) * percent / 100];
}
