/*
 * self_talk PORT short|busy|hold|starve|flow|hostile [FILE]
 *
 * Connects to itself on loopback and checks what comes back. "short" stops after three messages,
 * the others once Shunt has made up its mind. It then prints the client's carrier. "hold" stays
 * idle until it is killed, and "flow" goes on talking. "hostile" first does what daemons do: it
 * wipes its arguments and environment, changes its directory, and puts FILE on descriptors 2 to 9.
 * "starve" is "hold" after another connection has seen the process run out of descriptors.
 */
#include "base/clock.h"
#include "base/reason.h"
#include "base/record.h"

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIFE_SECONDS 120
#define PATIENCE (20 * SECOND)
#define LEAST_ROUNDS 200
#define SHIFTED_BYTES 4096

/* libconfig calls functions of these names, and must get its own. */
#define DECOY(name)  \
    void name(void); \
    void name(void)  \
    {                \
        abort();     \
    }
DECOY(config_init)
DECOY(config_destroy)
DECOY(config_setting_add)
DECOY(strbuf_append)

static void *echo(void *argument)
{
    const int fd = *(const int *)argument;
    uint64_t message;

    while (recv(fd, &message, sizeof message, MSG_WAITALL) == sizeof message &&
           send(fd, &message, sizeof message, MSG_NOSIGNAL) == sizeof message)
        continue;
    close(fd);
    return NULL;
}

static void round_trip(int fd)
{
    static uint64_t sent;
    uint64_t received;

    sent++;
    if (send(fd, &sent, sizeof sent, MSG_NOSIGNAL) != sizeof sent ||
        recv(fd, &received, sizeof received, MSG_WAITALL) != sizeof received || received != sent)
        err(1, "message %llu did not come back", (unsigned long long)sent);
}

static bool is_decided(int fd, struct record *record)
{
    socklen_t length = sizeof *record;

    if (getsockopt(fd, SOL_SHUNT, SHUNT_RECORD, record, &length) != 0)
        return true;
    if (record->reason != REASON_NONE && record->reason != REASON_SHORT &&
        record->reason != REASON_NO_PEER)
        return true;
    return record->sent[PATH_SHM] >= SHIFTED_BYTES && record->received[PATH_SHM] >= SHIFTED_BYTES;
}

static void turn_hostile(char **argv, const char *path)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);

    if (fd < 0 || chdir("/") != 0)
        err(1, "%s", path);
    for (int number = STDERR_FILENO; number <= 9; number++)
        dup2(fd, number);
    memset(argv[0], 'x', strlen(argv[0]));
    for (char **entry = environ; *entry; entry++)
        memset(*entry, 'x', strlen(*entry));
}

static void connect_to_self(uint16_t port, int *client, int *server)
{
    const union endpoint address = {.v4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const int on = 1;

    *client = socket(AF_INET, SOCK_STREAM, 0);
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(listener, &address.any, sizeof address.v4) != 0 || listen(listener, 1) != 0 ||
        connect(*client, &address.any, sizeof address.v4) != 0)
        err(1, "port %u", port);
    *server = accept(listener, NULL, NULL);
    close(listener);
}

static void starve(uint16_t port)
{
    int client;
    int server;
    int last = -1;

    connect_to_self(port, &client, &server);
    for (int fd; (fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0;)
        last = fd;
    while (last > STDERR_FILENO)
        close(last--);
}

int main(int argc, char **argv)
{
    const uint64_t deadline = clock_now() + PATIENCE;
    struct record record = {0};
    pthread_t thread;
    int client;
    int server;

    if (argc < 3 || (!strcmp(argv[2], "hostile") && argc < 4))
        errx(2, "usage: self_talk PORT short|busy|hold|starve|flow|hostile [FILE]");
    alarm(LIFE_SECONDS);
    if (!strcmp(argv[2], "hostile"))
        turn_hostile(argv, argv[3]);

    const uint16_t port = (uint16_t)strtoul(argv[1], NULL, 10);

    if (!strcmp(argv[2], "starve"))
        starve(port);
    connect_to_self(port, &client, &server);
    if (pthread_create(&thread, NULL, echo, &server) != 0)
        errx(1, "cannot start a thread");
    for (int round = strcmp(argv[2], "short") ? LEAST_ROUNDS : 3; round > 0; round--)
        round_trip(client);
    while (strcmp(argv[2], "short") != 0 && !is_decided(client, &record) && clock_now() < deadline)
        round_trip(client);
    puts(record.carrier == CARRIER_SHM ? "shm" : "tcp");
    fflush(stdout);
    while (!strcmp(argv[2], "hold") || !strcmp(argv[2], "starve"))
        pause();
    while (!strcmp(argv[2], "flow") && usleep(1000) == 0)
        round_trip(client);
    close(client);
    return pthread_join(thread, NULL);
}
