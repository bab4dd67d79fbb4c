/* One end of a meeting on the real service thread, and a stranger who takes the other end. */
#pragma once

#include "base/clock.h"
#include "shm/greeting.h"
#include "shm/shm.h"
#include "tests/shm/pair.h"

#include <semaphore.h>

/* For a meeting that is expected to end by itself, however loaded the machine is. */
#define PATIENT (60 * SECOND)
#define PATIENT_MS 60000

struct connection {
    int client;
    int server;
};

struct party {
    struct meeting_request request;
    struct link *link;
    enum reason reason;
    bool finished;
    sem_t finish;
};

/* Runs `work` on the service thread, and waits for it. */
void on_service(void (*work)(void *argument), void *argument);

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

void party_start(struct party *party, int tcp, bool listens, uint64_t timeout);

/* Waits until the meeting has finished, and returns its reason. */
enum reason party_wait(struct party *party);

/* Cancels the meeting or destroys its link, whichever there is. */
void party_end(struct party *party);

/* Plain Unix sockets at the meeting's address. stranger_call() needs a party that listens. */
int stranger_listen(const union endpoint *client, const union endpoint *server);
int stranger_call(const union endpoint *client, const union endpoint *server);

/* Sends any bytes at all, with `copies` of `file`, at most four. */
bool stranger_send(int fd, const void *bytes, size_t length, int file, size_t copies);

/* Waits for the other side: true if it hangs up without having sent anything. */
bool stranger_gets_nothing(int fd);
