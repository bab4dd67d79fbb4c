#include "tests/shm/party.h"

#include "base/os/own_fd.h"
#include "event/service.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void rest(void *unused)
{
    (void)unused;
    shm_handshake.rest();
}

void rest_service(void)
{
    on_service(rest, NULL);
    REQUIRE(service_await_end(clock_now() + PATIENT));
}

static union endpoint parse(const char *address, uint16_t port)
{
    union endpoint v4 = {.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
    union endpoint v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    if (inet_pton(AF_INET, address, &v4.v4.sin_addr) == 1)
        return v4;
    REQUIRE(inet_pton(AF_INET6, address, &v6.v6.sin6_addr) == 1);
    return v6;
}

int listen_on(const char *address)
{
    const union endpoint at = parse(address, 0);
    const int fd = socket(at.any.sa_family, SOCK_STREAM, 0);

    REQUIRE(fd >= 0 && bind(fd, &at.any, endpoint_length(&at)) == 0 && listen(fd, 8) == 0);
    return fd;
}

int connect_to(const char *address, int listener)
{
    const union endpoint bound = local_of(listener);
    const union endpoint at = parse(address, endpoint_port(&bound));
    const int fd = socket(at.any.sa_family, SOCK_STREAM, 0);

    REQUIRE(fd >= 0 && connect(fd, &at.any, endpoint_length(&at)) == 0);
    return fd;
}

struct connection connection_open(const char *server_address, const char *dialled_address)
{
    const int listener = listen_on(server_address);
    const int client = connect_to(dialled_address, listener);
    const int server = accept(listener, NULL, NULL);

    REQUIRE(server >= 0);
    close(listener);
    return (struct connection){.client = client, .server = server};
}

/* By a reset, which leaves no port waiting. */
void connection_close(struct connection connection)
{
    const struct linger now = {.l_onoff = 1};

    setsockopt(connection.client, SOL_SOCKET, SO_LINGER, &now, sizeof now);
    close(connection.client);
    close(connection.server);
}

static union endpoint endpoint_of(int fd, bool far)
{
    union endpoint raw;
    union endpoint endpoint;
    socklen_t length = sizeof raw;

    REQUIRE((far ? getpeername(fd, &raw.any, &length) : getsockname(fd, &raw.any, &length)) == 0);
    REQUIRE(endpoint_set(&endpoint, &raw.any, length));
    return endpoint;
}

union endpoint local_of(int fd)
{
    return endpoint_of(fd, false);
}

union endpoint peer_of(int fd)
{
    return endpoint_of(fd, true);
}

uint64_t cookie_of(int fd)
{
    uint64_t cookie = 0;
    socklen_t length = sizeof cookie;

    REQUIRE(getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &length) == 0);
    return cookie;
}

static void finish(struct handshake_request *request, struct channel *channel, enum reason reason)
{
    struct party *const party = CONTAINER_OF(request, struct party, request);

    REQUIRE(!party->finished && !channel != !reason);
    party->finished = true;
    party->channel = channel;
    party->reason = reason;
    sem_post(&party->finish);
}

static void start(void *argument)
{
    struct party *const party = argument;
    const enum reason reason = shm_handshake.start(&party->request);

    if (reason)
        finish(&party->request, NULL, reason);
}

int token_of(int fd)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    const int token = own_fd_adopt(open(path, O_PATH));

    REQUIRE(token >= 0);
    return token;
}

static int open_token(struct handshake_request *request)
{
    return token_of(CONTAINER_OF(request, struct party, request)->tcp);
}

void party_prepare(struct party *party, int tcp, bool listens, uint64_t timeout)
{
    *party = (struct party){.request = {.local = local_of(tcp),
                                        .peer = peer_of(tcp),
                                        .task = &party->task,
                                        .lock = &party->lock,
                                        .listens = listens,
                                        .deadline = clock_now() + timeout,
                                        .open_token = open_token,
                                        .finish = finish},
                            .tcp = tcp};
    REQUIRE(sem_init(&party->finish, 0, 0) == 0);
}

void party_launch(struct party *party)
{
    on_service(start, party);
}

void party_start(struct party *party, int tcp, bool listens, uint64_t timeout)
{
    party_prepare(party, tcp, listens, timeout);
    party_launch(party);
}

enum reason party_wait(struct party *party)
{
    REQUIRE(sem_wait(&party->finish) == 0);
    return party->reason;
}

static void end(void *argument)
{
    struct party *const party = argument;

    if (party->channel)
        party->channel->peer->ops->destroy(party->channel);
    else if (!party->finished)
        shm_handshake.cancel(&party->request);
}

void party_end(struct party *party)
{
    on_service(end, party);
}

int stranger_listen(const union endpoint *client, const union endpoint *server)
{
    struct sockaddr_un address;
    const socklen_t length = shm_handshake_address(&address, client, server);
    const int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    REQUIRE(fd >= 0 && bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, 64) == 0);
    return fd;
}

int stranger_call(const union endpoint *client, const union endpoint *server)
{
    struct sockaddr_un address;
    const socklen_t length = shm_handshake_address(&address, client, server);
    const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    const uint64_t deadline = clock_now() + PATIENT;

    /* Nothing announces that a name has been bound. */
    while (connect(fd, (struct sockaddr *)&address, length) != 0) {
        REQUIRE(errno == ECONNREFUSED && clock_now() < deadline);
        usleep(100);
    }
    return fd;
}

struct shm_greeting stranger_offer(int tcp, int file, uint32_t window)
{
    struct shm_arena *const arena = calloc(1, sizeof *arena);
    struct shm_greeting greeting = {.magic = SHM_MAGIC,
                                    .version = SHM_VERSION,
                                    .cookie = cookie_of(tcp),
                                    .peer = cookie_of(tcp),
                                    .window = window,
                                    .offer.ticket = SHM_FIRST_TICKET};

    REQUIRE(arena);
    if (shm_arena_map(arena, file, window, SHM_CALLER) == REASON_NONE) {
        greeting.offer.block = shm_arena_take(arena, SHM_SLOT);

        struct shm_slot *const slot = (void *)shm_arena_find(arena, SHM_SLOT, greeting.offer.block);

        slot->ends[SHM_LISTENER].stage = greeting.offer.ticket;
        shm_arena_unmap(arena);
    }
    free(arena);
    return greeting;
}

bool stranger_send(int fd, const void *bytes, size_t length, int file, size_t copies)
{
    const int files[] = {file, file, file, file};
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof files)];
    } control = {.space = {0}};
    struct iovec piece = {(void *)bytes, length};
    const struct msghdr message = {.msg_iov = &piece,
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = copies ? CMSG_LEN(copies * sizeof file) : 0};

    control.header.cmsg_len = message.msg_controllen;
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(control.space + CMSG_LEN(0), files, sizeof files);
    return sendmsg(fd, &message, MSG_NOSIGNAL) == (ssize_t)length;
}

bool stranger_gets_nothing(int fd)
{
    char byte;

    REQUIRE(is_readable(fd, PATIENT_MS));
    return read(fd, &byte, 1) <= 0;
}
