#include "tests/soak/cut.h"

#include "tests/conformance/conformance.h"

/* Leaves the server's port in its argument. The link shares the client's. */
STEP(find_port)
{
    const struct record record = record_of(end);

    this_actor()->argument = ntohs((record.accepted ? record.local : record.peer).v4.sin_port);
}

static void run_command(const char *variable, size_t port)
{
    const char *command = getenv(variable);
    char line[1024];

    if (!command)
        FAIL("%s is not set", variable);
    (void)snprintf(line, sizeof(line), "PORT=%zu; %s", port, command);
    EQUAL(system(line), 0);
}

pid_t begin_cut(struct actor *spared)
{
    tell(spared, find_port, 0);

    const size_t port = spared->argument;
    const pid_t cutter = MUST(fork());

    if (cutter == 0) {
        drop_preload(NULL, 0);
        run_command("SOAK_CUT", port);
        _exit(0);
    }
    return cutter;
}

void mend(void)
{
    run_command("SOAK_MEND", 0);
}
