/*
 * Blocking writes to a thread that reads, on the simulated card. It prints the processor time that
 * both ends take, less what the card spends on moving the bytes. Each end goes round RING_BYTES of
 * buffers; if those exceed the limit on locked memory, no registration serves twice.
 */
#include "bench/tools/tool.h"
#include "tests/simcard/simcard.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define ARGUMENTS "ADDRESS BYTES RING_BYTES WRITES"
#define LOCKED_MEMORY ((rlim_t)8 << 20)

struct ring {
    int fd;
    char *base;
    size_t at;
};

static size_t size, ring_size;

static struct ring ring_for(int fd)
{
    char *const base = mmap(NULL, ring_size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    MUST(base != MAP_FAILED);
    return (struct ring){.fd = fd, .base = base};
}

static char *next_buffer(struct ring *ring)
{
    ring->at = ring->at + 2 * size <= ring_size ? ring->at + size : 0;
    return ring->base + ring->at;
}

static void *drain(void *argument)
{
    struct ring *const ring = argument;

    while (receive_all(ring->fd, next_buffer(ring), size))
        continue;
    return NULL;
}

static void pour(struct ring *ring, long writes)
{
    for (long i = 0; i < writes; i++)
        send_all(ring->fd, next_buffer(ring), size);
}

static void shift(int client, int server)
{
    const uint64_t deadline = clock_now() + 30 * SECOND;

    for (char byte = 0; awaits_shift(client); usleep(1000)) {
        MUST(clock_now() < deadline);
        send_all(client, &byte, 1);
        MUST(receive_all(server, &byte, 1));
        send_all(server, &byte, 1);
        MUST(receive_all(client, &byte, 1));
    }
}

static struct simcard_counters count_on_card(void)
{
    void *const card = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(&simcard_count) const count = card ? dlsym(card, "simcard_count") : NULL;

    MUST(count != NULL);
    return count();
}

static void measure(struct ring *ring, long writes)
{
    const struct simcard_counters before = count_on_card();
    const double began = cpu_nanoseconds(0);

    pour(ring, writes);

    const double used = cpu_nanoseconds(0) - began;
    const struct simcard_counters after = count_on_card();

    printf("cpu_ns=%.0f registrations=%.0f\n", used - (double)(after.copy_time - before.copy_time),
           (double)(after.registrations - before.registrations));
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    pthread_t reader;

    if (argc != 5 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
        usage(ARGUMENTS);
    size = strtoul(argv[2], NULL, 10);
    ring_size = strtoul(argv[3], NULL, 10);

    const long writes = strtol(argv[4], NULL, 10);

    if (size == 0 || ring_size < size || writes <= 0)
        usage(ARGUMENTS);
    MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LOCKED_MEMORY, LOCKED_MEMORY}) == 0);

    const int listener = listen_at(&address, sizeof address);
    struct ring out = ring_for(connect_to(listener));
    struct ring in = ring_for(accept_from(listener));

    shift(out.fd, in.fd);
    MUST(pthread_create(&reader, NULL, drain, &in) == 0);
    pour(&out, writes / 4);
    measure(&out, writes);
    MUST(shutdown(out.fd, SHUT_WR) == 0 && pthread_join(reader, NULL) == 0);
    return 0;
}
