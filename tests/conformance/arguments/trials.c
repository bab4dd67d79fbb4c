/*
 * Tries each odd value of each call in each state, and then seeded combinations. The trials run in
 * a child, so that a call that crashes or hangs is one more difference, and the rest still run.
 */
#include "tests/conformance/arguments/arguments.h"

#include <dlfcn.h>
#include <sys/time.h>

#define FULL_COUNT 40 /* a lower --count takes a seeded sample of the tables */
#define COMBINATIONS 12
#define TICK_US 2000
#define UNTOUCHED EDOM
#define DESCRIPTOR_LIMIT 1024

/* Sending makes a connection busy, and a busy one would shift. */
#define COLD_TRIALS 4

/* Longer waits only guard against a false alarm, which no longer matters once a case has failed. */
#define HASTY_HANG_MS (patience_ms() / 8)
#define HASTY_AGREEMENT_MS 20

struct trial {
    const struct signature *call;
    enum state state;
    bool is_raw;
    unsigned choices[PARAMETERS];
};

struct answer {
    long result;
    int error;
    char text[256];
    struct memory memory;
};

/* Shared with the child. */
static struct progress {
    _Atomic unsigned begun;
    _Atomic unsigned differences;
    char trial[384];
    const char *step;
} * progress;

static const char *const state_names[STATES] = {
    "pipe", "unconnected", "listening", "cold", "shifted", "blocking", "loaded", "shut", "ended",
};

/* The twins that are open. They serve one trial after another for as long as they can. */
static struct {
    bool is_open;
    enum state state;
    unsigned trials;
} scene;

static unsigned enumerated;
static volatile sig_atomic_t ticks;

#define APPEND(text, ...) \
    (void)snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

static const struct value *value_of(const struct trial *trial, unsigned index)
{
    static const struct value zero = {"0", 0, 0, NULL};
    const struct value *values = trial->call->parameters[index];

    return values ? &values[trial->choices[index]] : &zero;
}

static unsigned count_values(const struct value *values)
{
    unsigned count = 1;

    while (values && values[count].name)
        count++;
    return count;
}

static unsigned traits_of(const struct trial *trial)
{
    unsigned traits = trial->call->traits;

    for (unsigned i = 0; i < PARAMETERS; i++)
        traits |= value_of(trial, i)->traits;
    return traits;
}

static bool applies(const struct trial *trial)
{
    const unsigned traits = traits_of(trial);

#ifdef __SANITIZE_ADDRESS__
    if (traits & UNREADABLE)
        return false;
#endif
    return (trial->is_raw ? trial->call->number >= 0 : !(traits & RAW)) &&
           (trial->state < SHIFTED || !(traits & UNSHIFTED)) &&
           (trial->state == LOADED || !(traits & STATELESS)) &&
           (trial->state != BLOCKING || (traits & RECEIVES));
}

static void name_trial(const struct trial *trial)
{
    progress->trial[0] = '\0';
    APPEND(progress->trial, "%s: %s%s(", state_names[trial->state], trial->is_raw ? "SYS_" : "",
           trial->call->name);
    for (unsigned i = 0, named = 0; i < PARAMETERS; i++)
        if (trial->call->parameters[i])
            APPEND(progress->trial, "%s%s%s", named++ ? ", " : "", trial->choices[i] ? "*" : "",
                   value_of(trial, i)->name);
    APPEND(progress->trial, ")");
    trying("%s", progress->trial);
}

static void count_tick(int number)
{
    (void)number;
    ticks++;
}

static void tick(long microseconds)
{
    const struct timeval period = {microseconds / 1000000, microseconds % 1000000};

    MUST(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL));
}

/* On the machines that Shunt runs on, every argument of these calls travels as a long does. */
static long invoke(const struct trial *trial, long (*function)(long, ...), const long *a)
{
    errno = UNTOUCHED;
    if (trial->is_raw)
        return function(trial->call->number, a[0], a[1], a[2], a[3], a[4], a[5]);

    const long result = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);

    if (trial->call->traits & GIVES_NOTHING)
        return 0;
    return trial->call->traits & GIVES_LONG ? result : (int)result;
}

/*
 * The answer can depend on when the signal comes: the kernel's read of 0 bytes gives EINTR if it is
 * already pending, and 0 if it ends the sleep. So both twins must be asleep by then. A call that
 * was not has done nothing, and is made again with more time.
 */
static long invoke_and_interrupt(const struct trial *trial, long (*function)(long, ...),
                                 const long *arguments)
{
    for (long microseconds = TICK_US;; microseconds *= 2) {
        const long sleeps = sleeps_of(RUSAGE_THREAD);

        ticks = 0;
        tick(microseconds);

        const long result = invoke(trial, function, arguments);
        const int error = errno;
        const bool came_early = ticks > 0 && sleeps_of(RUSAGE_THREAD) == sleeps;

        tick(0);
        errno = error;
        if (result >= 0 || error != EINTR || !came_early)
            return result;
    }
}

static void make_call(const struct trial *trial, const struct twin *twin, struct answer *answer)
{
    const unsigned traits = traits_of(trial);
    const bool may_wait = (traits & FOREVER) || trial->state == BLOCKING;
    const char *name = trial->is_raw ? "syscall" : trial->call->name;
    long (*function)(long, ...) =
        twin == &kernel_twin ? libc_function(name) : dlsym(RTLD_DEFAULT, name);
    long arguments[PARAMETERS];

    reset_memory();
    for (unsigned i = 0; i < PARAMETERS; i++) {
        const struct value *value = value_of(trial, i);

        arguments[i] = value->make ? value->make(twin, value->number) : value->number;
    }
    if (trial->call->assemble)
        trial->call->assemble(arguments);
    handled = 0;
    answer->result = may_wait ? invoke_and_interrupt(trial, function, arguments)
                              : invoke(trial, function, arguments);
    answer->error = errno;
    /* Some kernels leave their own ERESTARTSYS on the socket when a signal cuts a batch short. */
    if (may_wait && trial->call->number == SYS_recvmmsg && answer->result > 0)
        twin->getsockopt(twin->fd, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
    if ((traits & GIVES_FD) && answer->result >= 0) {
        if (answer->result != twin->fd)
            MUST(twin->close((int)answer->result));
        answer->result = answer->result == twin->fd;
    }
}

static void ask(const struct trial *trial, const struct twin *twin, struct answer *answer)
{
    const unsigned traits = traits_of(trial);
    char arrival[128] = "";

    progress->step = twin == &kernel_twin ? "libc's own call" : "the call";
    make_call(trial, twin, answer);

    const uint64_t offsets = tidy_after_call(twin, traits);

    answer->text[0] = '\0';
    APPEND(answer->text, "%ld%s%s%s",
           (traits & SENDS) && answer->result > SHALLOW ? SHALLOW : answer->result,
           answer->error == UNTOUCHED ? "" : " ",
           answer->error == UNTOUCHED ? "" : strerrorname_np(answer->error) ?: "errno 0",
           handled ? " and SIGPIPE" : "");
    if (offsets)
        APPEND(answer->text, ", file offsets %llu", (unsigned long long)offsets);
    for (size_t i = 0; i < COUNT_OF(memory->messages); i++)
        memory->messages[i].msg_len = min_size(memory->messages[i].msg_len, SHALLOW);
    answer->memory = *memory;
    progress->step = "reading what the call sent";
    if ((traits & SENDS) && trial->state >= COLD)
        describe_arrival(twin, answer->result, arrival, sizeof(arrival));
    APPEND(answer->text, "%s", arrival);
}

static bool differ(const char *wanted, const char *got)
{
    if (strcmp(wanted, got) == 0)
        return false;
    (void)fprintf(stderr, "%s\tkernel: %s\there: %s\n", progress->trial, wanted, got);
    progress->differences++;
    return true;
}

static void describe_memory(const struct memory *seen, size_t at, char *text, size_t size)
{
    /* clang-format off */
#define FIELD(name) {#name, offsetof(struct memory, name)}
    static const struct {
        const char *name;
        size_t start;
    } fields[] = {
        FIELD(pieces), FIELD(messages), FIELD(control), FIELD(address), FIELD(length),
        FIELD(offset), FIELD(time), FIELD(mask), FIELD(events), FIELD(revents), FIELD(selected),
        FIELD(option), FIELD(data),
    };
    /* clang-format on */
    size_t field = COUNT_OF(fields) - 1;

    while (fields[field].start > at)
        field--;
    (void)snprintf(text, size, "byte %zu of %s is %#x", at - fields[field].start,
                   fields[field].name, ((const unsigned char *)seen)[at]);
}

static bool outputs_differ(const struct answer *wanted, const struct answer *got)
{
    const char *one = (const char *)&wanted->memory;
    const char *other = (const char *)&got->memory;
    /* What a failed read leaves in its buffer is nobody's promise. */
    const size_t size = wanted->result < 0 ? offsetof(struct memory, data) : sizeof(*memory);
    char texts[2][64];
    size_t at = 0;

    if (memcmp(one, other, size) == 0)
        return false;
    while (one[at] == other[at])
        at++;
    describe_memory(&wanted->memory, at, texts[0], sizeof(texts[0]));
    describe_memory(&got->memory, at, texts[1], sizeof(texts[1]));
    return differ(texts[0], texts[1]);
}

static bool sockets_differ(void)
{
    const int64_t since = now_ms();
    char wanted[128];
    char got[128];

    for (;; nap_ms(1)) {
        describe_socket(&kernel_twin, wanted, sizeof(wanted));
        describe_socket(&tested_twin, got, sizeof(got));
        if (strcmp(wanted, got) == 0 ||
            now_ms() - since > (progress->differences ? HASTY_AGREEMENT_MS : patience_ms() / 2))
            return differ(wanted, got);
    }
}

static void leave_scene(bool checks_link)
{
    if (!scene.is_open)
        return;
    if (checks_link && !twins_take_link())
        differ("a connection", "one that cannot shift, since this or an earlier call");
    close_twins();
    scene.is_open = false;
}

static void enter_scene(const struct trial *trial)
{
    /* A call that may rightly rule a link out would hide the harm that earlier ones did. */
    if (scene.state != trial->state || (scene.state == COLD && scene.trials >= COLD_TRIALS) ||
        (scene.state < COLD && (traits_of(trial) & (CHANGES | ESCAPES))))
        leave_scene(true);
    if (scene.is_open)
        return;
    open_twins(trial->state);
    scene.is_open = true;
    scene.state = trial->state;
    scene.trials = 0;
}

static bool is_worn(const struct trial *trial, const struct answer *wanted)
{
    const unsigned traits = traits_of(trial);

    return (traits & SPOILS) || (is_loaded(trial->state) && unread_by(&kernel_twin) < LOAD / 4) ||
           ((traits & CHANGES) && wanted->result >= 0) ||
           ((traits & (CHANGES | ESCAPES)) && trial->state < COLD) ||
           ((trial->state == COLD || trial->state == PIPE) && (traits & SENDS)) ||
           (kernel_twin.poll(&(struct pollfd){kernel_twin.fd, 0, 0}, 1, 0) > 0 &&
            trial->state != UNCONNECTED);
}

static void run_trial(const struct trial *trial)
{
    static struct answer wanted;
    static struct answer got;
    const unsigned traits = traits_of(trial);

    /* Where libc is too old to have the call, only syscall() has a twin. */
    if (!__GLIBC_PREREQ(2, 35) && !trial->is_raw && !find_in_libc(trial->call->name))
        return;
    if (!applies(trial) || enumerated++ < progress->begun)
        return;
    progress->begun++;
    progress->step = "the change of sockets after it";
    enter_scene(trial);
    name_trial(trial);
    ask(trial, &kernel_twin, &wanted);
    ask(trial, &tested_twin, &got);
    scene.trials += (traits & (SENDS | RECEIVES)) != 0;
    progress->step = "looking at the sockets afterwards";

    /* These errors come of the socket's state, after the arguments were accepted. */
    const bool has_effect = wanted.result >= 0 || wanted.error == EAGAIN || wanted.error == EPIPE ||
                            wanted.error == EINPROGRESS;
    const bool may_end_link = (traits & LEAVES) || ((traits & ESCAPES) && has_effect);
    const bool keeps_link = twins_keep_link();

    if (differ(wanted.text, got.text) || outputs_differ(&wanted, &got) || sockets_differ() ||
        (!keeps_link && !may_end_link && differ(wanted.text, "the same, but the link ends")) ||
        !keeps_link)
        leave_scene(false);
    else if (is_worn(trial, &wanted))
        leave_scene(!may_end_link &&
                    (trial->state >= SHIFTED || !(has_effect || (traits & SPOILS))));
}

/* Meetings make RDMA's connections slow to set up. */
static unsigned thoroughness(void)
{
    return count_or(options.carrier == CARRIER_RDMA ? FULL_COUNT / 10 : FULL_COUNT);
}

static void try_each_value(struct trial trial, uint64_t *random)
{
    const unsigned pivot = trial.call->pivot;

    run_trial(&trial);
    for (unsigned i = 0; i < PARAMETERS; i++) {
        if (pivot && i == pivot)
            continue;
        for (unsigned choice = 1; choice < count_values(trial.call->parameters[i]); choice++) {
            trial.choices[i] = choice;
            /* Most of syscall() is the entry points again, so one state is enough for those. */
            if (random_below(random, FULL_COUNT) < thoroughness() &&
                (!trial.is_raw || trial.state == LOADED || (traits_of(&trial) & RAW)))
                run_trial(&trial);
        }
        trial.choices[i] = 0;
    }
}

static void try_table(const struct signature *call, enum state state, uint64_t *random)
{
    const unsigned pivots = call->pivot ? count_values(call->parameters[call->pivot]) : 1;

    for (unsigned i = 0; i < 2 * pivots; i++) {
        struct trial trial = {call, state, i % 2, {0}};

        trial.choices[call->pivot] = i / 2;
        if (i < 2 || random_below(random, FULL_COUNT) < 3 * (uint64_t)thoroughness())
            try_each_value(trial, random);
    }
}

static void try_combination(const struct signature *call, enum state state, uint64_t *random)
{
    struct trial trial = {call, state, random_below(random, 4) == 0, {0}};
    unsigned odd = 0;

    /* The first parameter is mostly the descriptor, and a bad one hides all else. */
    for (unsigned i = 0; i < PARAMETERS; i++) {
        if (random_below(random, i == 0 ? 8 : i < 6 ? 2 : 4) == 0)
            trial.choices[i] = random_below(random, count_values(call->parameters[i]));
        odd += trial.choices[i] != 0;
    }
    if (odd > 1)
        run_trial(&trial);
}

static void run_trials(const struct signature *calls)
{
    uint64_t random = options.seed;
    struct rlimit limit;

    MUST(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = DESCRIPTOR_LIMIT;
    MUST(setrlimit(RLIMIT_NOFILE, &limit));
    handle(SIGPIPE, count_signal, 0);
    handle(SIGALRM, count_tick, 0);
    map_memory();
    prepare_twins();
    for (enum state state = 0; state < STATES; state++) {
        for (const struct signature *call = calls; call->name; call++) {
            try_table(call, state, &random);
            for (unsigned i = 0; i < COMBINATIONS * thoroughness() / FULL_COUNT; i++)
                try_combination(call, state, &random);
        }
    }
    leave_scene(true);
}

/* Gives the child's status. Kills it if it gets no further. */
static int supervise(pid_t child)
{
    struct pollfd exit_of = {MUST(open_process(child)), POLLIN, 0};
    unsigned begun;
    int status;

    do
        begun = progress->begun;
    while (MUST(poll(&exit_of, 1, progress->differences ? HASTY_HANG_MS : patience_ms())) == 0 &&
           progress->begun != begun);
    if (!exit_of.revents)
        MUST(kill(child, SIGKILL));
    MUST(waitpid(child, &status, 0));
    MUST(close(exit_of.fd));
    return status;
}

void compare_calls(const struct signature *calls)
{
    progress =
        mmap(NULL, sizeof(*progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(progress != MAP_FAILED);
    for (int status = -1; status != 0;) {
        const unsigned begun = progress->begun;
        const pid_t child = MUST(fork());
        char fate[128] = "";

        if (child == 0) {
            run_trials(calls);
            _exit(0);
        }
        status = supervise(child);
        if (status == 0)
            break;
        CHECK(progress->begun > begun);
        APPEND(fate, "%s in %s",
               !WIFSIGNALED(status)          ? "an exit"
               : WTERMSIG(status) == SIGKILL ? "a hang"
                                             : "a crash",
               progress->step);
        differ("an answer", fate);
    }
    trying("%u trials, whose odd arguments are starred above", progress->begun);
    CHECK(progress->begun > 0);
    EQUAL(progress->differences, 0);
}
