#include "cli/doctor/self_test.h"

#include "base/clock.h"
#include "base/reason.h"
#include "cli/command.h"
#include "cli/doctor/finding.h"
#include "cli/preload.h"
#include "cli/words.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MESSAGE_WORDS 128
#define SHIFTED_BYTES (64 * KIBIBYTE)
#define PATIENCE (10 * SECOND)
#define ALARM_SECONDS 30

/* What the preloaded process writes to its standard output. */
struct verdict {
    struct record record;
    char fault[96]; /* empty if every byte came back */
};

static _Noreturn void give_verdict(const struct verdict *verdict)
{
    exit(fwrite(verdict, sizeof *verdict, 1, stdout) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
}

static _Noreturn void give_up(const char *what, int error)
{
    struct verdict verdict = {0};

    snprintf(verdict.fault, sizeof verdict.fault, "%s%s%s", what, error ? ": " : "",
             error ? strerror(error) : "");
    give_verdict(&verdict);
}

static void *echo(void *argument)
{
    const int fd = *(const int *)argument;
    uint64_t message[MESSAGE_WORDS];

    while (recv(fd, message, sizeof message, MSG_WAITALL) == sizeof message &&
           send(fd, message, sizeof message, MSG_NOSIGNAL) == sizeof message)
        continue;
    close(fd);
    return NULL;
}

static void connect_to_self(const char *host, int *client, int *server)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;

    if (getaddrinfo(host, "0", &hints, &found) != 0)
        give_up("the address is not numeric", 0);

    const int listener = socket(found->ai_family, SOCK_STREAM, 0);

    *client = socket(found->ai_family, SOCK_STREAM, 0);
    if (listener < 0 || *client < 0 || bind(listener, found->ai_addr, found->ai_addrlen) != 0 ||
        listen(listener, 1) != 0 ||
        getsockname(listener, found->ai_addr, &found->ai_addrlen) != 0 ||
        connect(*client, found->ai_addr, found->ai_addrlen) != 0 ||
        (*server = accept(listener, NULL, NULL)) < 0)
        give_up("cannot make a TCP connection", errno);
    close(listener);
    freeaddrinfo(found);
}

static void round_trip(int fd, uint64_t round)
{
    uint64_t sent[MESSAGE_WORDS];
    uint64_t received[MESSAGE_WORDS];

    for (size_t i = 0; i < MESSAGE_WORDS; i++)
        sent[i] = round * MESSAGE_WORDS + i;
    errno = 0;
    if (send(fd, sent, sizeof sent, MSG_NOSIGNAL) != sizeof sent ||
        recv(fd, received, sizeof received, MSG_WAITALL) != sizeof received)
        give_up("the connection broke", errno);
    if (memcmp(sent, received, sizeof sent) != 0)
        give_up("wrong bytes came back", 0);
}

static void ask(int fd, struct record *record)
{
    socklen_t length = sizeof *record;

    if (getsockopt(fd, SOL_SHUNT, SHUNT_RECORD, record, &length) != 0)
        give_up("the library does not follow the connection", 0);
}

static bool has_shifted(const struct record *record)
{
    return record->sent[PATH_SHM] + record->sent[PATH_BCOPY] >= SHIFTED_BYTES &&
           record->received[PATH_SHM] + record->received[PATH_BCOPY] >= SHIFTED_BYTES;
}

static bool may_yet_shift(const struct record *record)
{
    return record->reason == REASON_NONE || record->reason == REASON_SHORT ||
           record->reason == REASON_NO_PEER;
}

/* An end that cannot make a link knows why, while the other only sees that nobody came. */
static void ask_both(int client, int server, struct record *record)
{
    struct record other;

    ask(client, record);
    ask(server, &other);
    if (may_yet_shift(record) && !may_yet_shift(&other))
        record->reason = other.reason;
}

static int run_preloaded(int argc, char **argv)
{
    const uint64_t deadline = clock_now() + PATIENCE;
    struct verdict verdict = {0};
    uint64_t round = 0;
    pthread_t thread;
    int client;
    int server;

    if (argc != 2 || isatty(STDOUT_FILENO))
        errx(EXIT_USAGE, "self-test is a part of `shunt doctor`");
    alarm(ALARM_SECONDS);
    connect_to_self(argv[1], &client, &server);
    errno = pthread_create(&thread, NULL, echo, &server);
    if (errno)
        give_up("cannot start a thread", errno);
    do {
        round_trip(client, round++);
        ask_both(client, server, &verdict.record);
    } while (!has_shifted(&verdict.record) && may_yet_shift(&verdict.record) &&
             clock_now() < deadline);
    close(client);
    pthread_join(thread, NULL);
    give_verdict(&verdict);
}

const struct command self_test_command = {.name = "self-test", .run = run_preloaded};

static void pass_on(const struct configuration *in_force, enum setting_id id, uint64_t value)
{
    const struct setting *setting = &setting_table[id];
    char number[NUMBER_TEXT_SIZE];

    if (in_force->origins[id].file)
        setenv(setting->variable, setting_format_number(setting->kind, value, number), 1);
}

/* The test is of the host, so no rule may steer it; and it does not belong in the report. */
static _Noreturn void exec_preloaded(const char *host, enum carrier carrier,
                                     const struct configuration *in_force)
{
    char *const self = realpath("/proc/self/exe", NULL);

    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        if (id != SETTING_LOG)
            unsetenv(setting_table[id].variable);
    unsetenv("LIBSDP_CONFIG_FILE");
    unsetenv("SIMPLE_LIBSDP");
    unsetenv("ALWAYS_USE_SDP");
    setenv("SHUNT_CONFIG", "/dev/null", 1);
    setenv("SHUNT_CARRIERS", record_carrier_word(carrier), 1);
    setenv("SHUNT_STALL_TIMEOUT_MS", "5000", 1); /* a busy host is not at fault */
    pass_on(in_force, SETTING_WINDOW, in_force->settings.window);
    pass_on(in_force, SETTING_LINK_TIMEOUT_MS, in_force->settings.link_timeout_ms);
    if (in_force->settings.rdma_tos != TOS_NONE)
        pass_on(in_force, SETTING_RDMA_TOS, in_force->settings.rdma_tos);
    if (self && preload_add())
        execl(self, "shunt", self_test_command.name, host, (char *)NULL);
    _exit(EXIT_FAILURE);
}

static void get_verdict(const char *host, enum carrier carrier,
                        const struct configuration *in_force, struct verdict *verdict)
{
    int ends[2];
    int status = 0;
    const pid_t child = pipe(ends) == 0 ? fork() : -1;

    if (child < 0)
        err(EXIT_FAILURE, "cannot start the self-test");
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        exec_preloaded(host, carrier, in_force);
    }
    close(ends[1]);

    const bool whole = read(ends[0], verdict, sizeof *verdict) == sizeof *verdict;

    close(ends[0]);
    waitpid(child, &status, 0);
    if (!whole || status != 0)
        snprintf(verdict->fault, sizeof verdict->fault, "the test did not finish: %s",
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it could not start");
}

static const char *remedy_for(enum reason reason)
{
    if (reason == REASON_MEMLOCK)
        return "raise the limit on locked memory (ulimit -l)";
    if (reason == REASON_RESOURCES)
        return "raise the limits on open files and processes (ulimit -n, ulimit -u)";
    return "run `SHUNT_LOG=stderr shunt doctor` to see each step";
}

void self_test(const union endpoint *address, enum carrier carrier,
               const struct configuration *in_force)
{
    struct verdict verdict = {0};
    const struct record *record = &verdict.record;
    char host[NI_MAXHOST] = "";

    getnameinfo(&address->any, endpoint_length(address), host, sizeof host, NULL, 0,
                NI_NUMERICHOST);
    get_verdict(host, carrier, in_force, &verdict);
    if (verdict.fault[0])
        finding_print(FINDING_FAULT, remedy_for(REASON_NONE), "%s on %s: %s",
                      record_carrier_word(carrier), host, verdict.fault);
    else if (has_shifted(record) && record->reason == REASON_NONE)
        finding_print(FINDING_OK, NULL, "a connection on %s shifted to %s%s%.32s", host,
                      record_carrier_word(record->carrier), record->device[0] ? " on " : "",
                      record->device);
    else
        finding_print(FINDING_FAULT, remedy_for(record->reason),
                      "a connection on %s did not get %s: %s", host, record_carrier_word(carrier),
                      record->reason ? reason_text(record->reason)
                                     : "the link was too slow to come");
}
