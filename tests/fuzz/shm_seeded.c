/* Drives a fuzz target without libFuzzer: PROGRAM FIRST_SEED COUNT. */
#include "tests/fuzz/shm_input.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char culprit[32];
static size_t culprit_length;

static void name_seed(int number)
{
    if (write(STDERR_FILENO, culprit, culprit_length) < 0)
        _exit(1);
    signal(number, SIG_DFL);
    raise(number);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s FIRST_SEED COUNT\n", argv[0]);
        return 2;
    }

    const unsigned first = (unsigned)strtoul(argv[1], NULL, 0);
    const unsigned count = (unsigned)strtoul(argv[2], NULL, 0);
    uint8_t data[1024];

    signal(SIGABRT, name_seed);
    signal(SIGSEGV, name_seed);
    signal(SIGBUS, name_seed);
    for (unsigned seed = first; seed - first < count; seed++) {
        culprit_length = (size_t)snprintf(culprit, sizeof culprit, "failing seed: %u\n", seed);
        srandom(seed);

        /* Zeroes are frequent, so that an input gets past the first checks. */
        const long zeroes_in_eight = random() % 8;
        const size_t size = (size_t)random() % sizeof data;

        for (size_t i = 0; i < size; i++)
            data[i] = random() % 8 < zeroes_in_eight ? 0 : (uint8_t)random();
        LLVMFuzzerTestOneInput(data, size);
    }
    return 0;
}
