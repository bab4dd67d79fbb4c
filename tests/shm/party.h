/* One end of a handshake on the real service thread, and a stranger who takes the other end. */
#pragma once

#include "base/clock.h"
#include "shm/handshake/greeting.h"
#include "shm/shm.h"
#include "tests/shm/pair.h"

#include <semaphore.h>

/* For a handshake that is expected to end by itself, however loaded the machine is. */
#define PATIENT (60 * SECOND)
#define PATIENT_MS 60000

struct connection {
    int client;
    int server;
};

struct party {
    struct handshake_request request;
    struct task task; /* never enrolled */
    struct lock lock;
    struct channel *channel;
    int tcp; /* what its token stands for */
    enum reason reason;
    bool finished;
    sem_t finish;
};

/* Lets the carrier rest, and waits until the service thread has gone. */
void rest_service(void);

/* A socket that listens on a free port of `address`, which is in the text form of either family. */
int listen_on(const char *address);
int connect_to(const char *address, int listener);
struct connection connection_open(const char *server_address, const char *dialled_address);
void connection_close(struct connection connection);
union endpoint local_of(int fd);
union endpoint peer_of(int fd);
uint64_t cookie_of(int fd);

/* An O_PATH descriptor of `fd`, as one of the library's. */
int token_of(int fd);

/* party_start() is the other two, between which a test may change the party. */
void party_start(struct party *party, int tcp, bool listens, uint64_t timeout);
void party_prepare(struct party *party, int tcp, bool listens, uint64_t timeout);
void party_launch(struct party *party);

/* Waits until the handshake has finished, and returns its reason. */
enum reason party_wait(struct party *party);

/* Cancels the handshake or destroys its channel, whichever there is. */
void party_end(struct party *party);

/* Plain Unix sockets at the handshake's address. stranger_call() needs a party that listens. */
int stranger_listen(const union endpoint *client, const union endpoint *server);
int stranger_call(const union endpoint *client, const union endpoint *server);

/* Lays out `file` as a caller does, and returns a greeting that offers a channel in it. */
struct shm_greeting stranger_offer(int tcp, int file, uint32_t window);

/* Sends any bytes at all, with `copies` of `file`, at most four. */
bool stranger_send(int fd, const void *bytes, size_t length, int file, size_t copies);

/* Waits for the other side: true if it hangs up without having sent anything. */
bool stranger_gets_nothing(int fd);
