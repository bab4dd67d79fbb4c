/*
 * Shunt and its rivals, in short turns within one pair of processes. That settles differences of a
 * per cent, where whole runs of netperf differ by tens. WORK is "round-trips" or "connections",
 * like netperf's TCP_RR and TCP_CRR; "requests=COUNT" or "download=BYTES", for longer connections;
 * or the size of the writes of a stream. A RIVAL is "tcp", "rsockets" or "smc", and uses the port
 * after that of the one before.
 *
 * For each turn the client prints a line: the operations a second of each contender; `strayed`,
 * which is 1 if any of Shunt's bytes went by TCP when they should have gone by RDMA; and `shifted`,
 * which is 1 if the last of Shunt's connections had come to use shared memory.
 */
#include "base/record.h"
#include "bench/tools/tool.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <linux/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ARGUMENTS "serve|ask WORK ADDRESS PORT TURNS MICROSECONDS_A_TURN RIVAL..."
#define FIRST_RIVAL 7
#define REQUEST 64
#define SMALL_WRITE 1024
#define SMALLEST_READ ((size_t)128 << 10)

/* clang-format off */
#define CALLS(X) \
    X(socket) X(bind) X(listen) X(accept) X(connect) X(send) X(recv) X(close) X(getsockopt) \
    X(setsockopt)
/* clang-format on */

static const struct kind {
    const char *name;
    const char *library; /* NULL for what is preloaded */
    const char *prefix;
    int family;
} kinds[] = {{"shunt", NULL, "", AF_INET},
             {"tcp", LIBC_SO, "", AF_INET},
             {"rsockets", "librdmacm.so.1", "r", AF_INET},
             {"smc", LIBC_SO, "", AF_SMC}};

#define KINDS (sizeof kinds / sizeof *kinds)

struct contender {
#define X(name) __typeof__(name) *(name);
    CALLS(X)
#undef X
    const struct kind *kind;
    struct sockaddr_in address;
    int listener;
    int fd;
};

static struct contender contenders[KINDS];
static struct contender *const shunt = contenders;
static size_t count;
static bool serves;
static size_t write_size;
static size_t request_size = 1;
static size_t requests = 1;
static size_t download;
static bool has_shifted;
static char buffer[1 << 20];

/* One operation. The client says whether it is the last of the turn, and both ends return that. */
static bool (*operate)(struct contender *who, bool last);

static void *look_up(void *library, const char *prefix, const char *name)
{
    char symbol[32];

    snprintf(symbol, sizeof symbol, "%s%s", prefix, name);

    void *const function = dlsym(library, symbol);

    MUST(function);
    return function;
}

static void enter(const char *name, struct sockaddr_in address, uint16_t port)
{
    const struct kind *kind = kinds;

    while (strcmp(kind->name, name) != 0)
        if (++kind == kinds + KINDS)
            usage(ARGUMENTS);

    struct contender *const who = &contenders[count];
    void *const library = kind->library ? dlopen(kind->library, RTLD_NOW) : RTLD_DEFAULT;

    MUST(library || !kind->library);
#define X(name) who->name = (__typeof__(who->name))look_up(library, kind->prefix, #name);
    CALLS(X)
#undef X
    who->kind = kind;
    who->address = address;
    who->address.sin_port = htons((uint16_t)(port + count++));
}

static int open_socket(const struct contender *who)
{
    const int on = 1;
    const int fd = who->socket(who->kind->family, SOCK_STREAM, 0);

    MUST(fd >= 0 && who->setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    return fd;
}

static void open_listener(struct contender *who)
{
    who->listener = open_socket(who);
    MUST(who->bind(who->listener, (struct sockaddr *)&who->address, sizeof who->address) == 0);
    MUST(who->listen(who->listener, SOMAXCONN) == 0);
}

/* The client makes the calls that netperf does. */
static void open_connection(struct contender *who)
{
    const struct sockaddr_in anywhere = {.sin_family = AF_INET};
    struct sockaddr_in peer;
    socklen_t length = sizeof peer;
    int value = 1;

    if (serves) {
        who->fd = who->accept(who->listener, (struct sockaddr *)&peer, &length);
        return;
    }
    who->fd = open_socket(who);
    length = sizeof value;
    if (write_size > 0 && write_size < SMALL_WRITE)
        MUST(who->setsockopt(who->fd, IPPROTO_TCP, TCP_NODELAY, &value, length) == 0);
    MUST(who->getsockopt(who->fd, SOL_SOCKET, SO_SNDBUF, &value, &length) == 0);
    MUST(who->getsockopt(who->fd, SOL_SOCKET, SO_RCVBUF, &value, &length) == 0);
    MUST(who->bind(who->fd, (const struct sockaddr *)&anywhere, sizeof anywhere) == 0);
    MUST(who->connect(who->fd, (struct sockaddr *)&who->address, sizeof who->address) == 0);
}

static bool round_trip(struct contender *who, bool last)
{
    const ssize_t size = (ssize_t)request_size;
    char bytes[REQUEST] = {(char)last};

    MUST(serves || who->send(who->fd, bytes, request_size, 0) == size);
    MUST(who->recv(who->fd, bytes, request_size, 0) == size);
    MUST(!serves || who->send(who->fd, bytes, request_size, 0) == size);
    return bytes[0];
}

/* SMC's blocking send returns when its ring is full. */
static void write_whole(const struct contender *who, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t sent = who->send(who->fd, buffer + done, size - done, 0);

        MUST(sent > 0);
        done += (size_t)sent;
    }
}

static size_t read_to_the_end(const struct contender *who)
{
    size_t total = 0;

    for (ssize_t got; (got = who->recv(who->fd, buffer, SMALLEST_READ, 0)) != 0; total += got)
        MUST(got > 0);
    return total;
}

static struct record record_of_shunt(void)
{
    struct record record;
    socklen_t length = sizeof record;

    MUST(getsockopt(shunt->fd, SOL_SHUNT, SHUNT_RECORD, &record, &length) == 0);
    return record;
}

static bool connection(struct contender *who, bool last)
{
    open_connection(who);
    for (size_t i = 0; i < requests; i++)
        last = round_trip(who, last);
    for (size_t done = 0; serves && done < download; done += SMALLEST_READ)
        write_whole(who, min_size(download - done, SMALLEST_READ));
    MUST(serves || read_to_the_end(who) == download);
    if (last && who == shunt && request_size == REQUEST && !serves)
        has_shifted = record_of_shunt().received[PATH_SHM] > 0;
    MUST(who->close(who->fd) == 0);
    return last;
}

/* A turn ends when the reader has had every byte, so that no contender gains by deep buffers. */
static bool stream(struct contender *who, bool last)
{
    if (serves) {
        const size_t room = write_size < SMALLEST_READ ? SMALLEST_READ : write_size;
        const ssize_t got = who->recv(who->fd, buffer, room, 0);

        MUST(got > 0);
        last = buffer[got - 1];
        MUST(!last || who->send(who->fd, buffer, 1, 0) == 1);
    } else {
        buffer[write_size - 1] = (char)last;
        write_whole(who, write_size);
        MUST(!last || who->recv(who->fd, buffer, 1, 0) == 1);
    }
    return last;
}

/* Returns the operations a second. */
static double take_turn(struct contender *who, uint64_t length)
{
    const uint64_t start = clock_now();
    uint64_t done = 1;

    /* In a guest, reading the clock costs as much as a small write. */
    const uint64_t stride = operate == stream && write_size < SMALL_WRITE ? 64 : 1;

    while (!operate(who, !serves && done % stride == 0 && clock_now() - start >= length))
        done++;
    return (double)done * SECOND / (double)(clock_now() - start);
}

static uint64_t bytes_on_tcp(void)
{
    const struct record record = record_of_shunt();

    return record.sent[PATH_TCP] + record.received[PATH_TCP];
}

static void await_shift(void)
{
    const uint64_t deadline = clock_now() + 30 * SECOND;

    while (!round_trip(shunt, !serves && !awaits_shift(shunt->fd)))
        MUST(clock_now() < deadline);
}

/* SMC falls back in silence. Unless it has, its TCP connection has carried only the handshake. */
static void check_smc(const struct contender *who, uint64_t *handshake)
{
    struct tcp_info info;
    socklen_t length = sizeof info;

    MUST(who->getsockopt(who->fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0);
    if (*handshake && info.tcpi_bytes_received != *handshake) {
        fprintf(stderr, "turns: SMC fell back to TCP\n");
        exit(1);
    }
    *handshake = info.tcpi_bytes_received;
}

/* Each round starts with the next contender, so that none always follows the same one. */
static void take_round(size_t round, uint64_t length, double *rates)
{
    static uint64_t handshake;

    for (size_t i = 0; i < count; i++) {
        const size_t which = (round + i) % count;

        rates[which] = take_turn(&contenders[which], length);
        if (!serves && contenders[which].kind->family == AF_SMC && operate != connection)
            check_smc(&contenders[which], &handshake);
    }
}

static void compare(size_t turns, uint64_t length)
{
    const bool lasts = operate != connection;
    double rates[KINDS] = {0};

    take_round(count - 1, length, rates);
    for (size_t turn = 0; turn < turns; turn++) {
        const uint64_t before = lasts ? bytes_on_tcp() : 0;

        take_round(turn, length, rates);
        if (serves)
            continue;
        for (size_t i = 0; i < count; i++)
            printf("%s=%f ", contenders[i].kind->name, rates[i]);
        printf("strayed=%d shifted=%d\n", lasts && bytes_on_tcp() != before, has_shifted);
    }
}

static void compare_on_one_connection(size_t turns, uint64_t length)
{
    for (size_t i = count; i-- > 0;)
        open_connection(&contenders[i]);
    await_shift();
    compare(turns, length);
    MUST(record_of_shunt().carrier == CARRIER_RDMA);

    /* The server's exit would send the last turn's answer back to TCP. */
    MUST(!serves || recv(shunt->fd, buffer, 1, 0) == 0);
}

static void compare_connections(size_t turns, uint64_t length)
{
    compare(turns, length);
    open_connection(shunt);
    round_trip(shunt, true);
    MUST(record_of_shunt().sent[PATH_TCP] == request_size);
}

static bool take_amount(const char *work, const char *prefix, size_t *amount)
{
    if (strncmp(work, prefix, strlen(prefix)) != 0)
        return false;
    *amount = strtoul(work + strlen(prefix), NULL, 10);
    request_size = REQUEST;
    return *amount > 0;
}

static void choose_work(const char *work)
{
    write_size = strtoul(work, NULL, 10);
    if (strcmp(work, "round-trips") == 0)
        operate = round_trip;
    else if (strcmp(work, "connections") == 0 || take_amount(work, "requests=", &requests) ||
             take_amount(work, "download=", &download))
        operate = connection;
    else if (write_size > 0 && write_size <= sizeof buffer)
        operate = stream;
    else
        usage(ARGUMENTS);
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET};

    if (argc <= FIRST_RIVAL || argc >= FIRST_RIVAL + (int)KINDS ||
        inet_pton(AF_INET, argv[3], &address.sin_addr) != 1)
        usage(ARGUMENTS);

    const uint16_t port = (uint16_t)strtoul(argv[4], NULL, 10);
    const size_t turns = strtoul(argv[5], NULL, 10);
    const uint64_t length = strtoul(argv[6], NULL, 10) * MICROSECOND;

    serves = strcmp(argv[1], "serve") == 0;
    choose_work(argv[2]);
    enter("shunt", address, port);
    for (int i = FIRST_RIVAL; i < argc; i++)
        enter(argv[i], address, port);

    /* Shunt's is the last, so whoever waits for the server need look only for PORT. */
    for (size_t i = count; serves && i-- > 0;)
        open_listener(&contenders[i]);
    (operate == connection ? compare_connections : compare_on_one_connection)(turns, length);
    return 0;
}
