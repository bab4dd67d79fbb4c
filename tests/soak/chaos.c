/*
 * Connections under random fork, exec, signals, kills and link cuts. Each episode shifts a new
 * connection and runs a few legs over it. In a leg both ends pump; each then does a random deed at
 * once, with bytes unread and while the other may still be pumping. Every byte is checked.
 */
#include "tests/conformance/conformance.h"
#include "tests/soak/cut.h"
#include "tests/soak/pump.h"

#include <sys/prctl.h>

#define LEG_MAX (2 * MIB)
#define LEFTOVER_MAX (24 * KIB)

/* It is ignored by default, so it can do no harm to a program that has just been started. */
#define NUISANCE SIGWINCH

enum deed {
    NOTHING,
    FORK_A_HOLDER,
    SPAWN_WITHOUT_THE_SOCKET,
    /* These send the connection back to TCP. */
    MOVE_TO_A_CHILD,
    LET_A_CHILD_READ,
    EXEC_WITH_SHUNT,
    EXEC_WITHOUT_SHUNT,
    SET_AN_UNKNOWN_OPTION,
    DEED_COUNT,
};

/* Fits a step's argument. */
union leg {
    struct {
        uint64_t to_send : 22;
        uint64_t to_receive : 22;
        uint64_t deed : 3;
        uint64_t may_end : 1;
        uint64_t seed : 16;
    };
    size_t argument;
};

_Static_assert(sizeof(union leg) == sizeof(size_t), "a leg travels as one argument");

static uint64_t chance;

static void ignore(int number)
{
    (void)number;
}

static void in_a_child(step_function *step, struct end *end)
{
    const pid_t child = MUST(fork());
    int status;

    if (child == 0) {
        step(end, 0);
        exit(0);
    }
    while (waitpid(child, &status, 0) < 0)
        EQUAL(errno, EINTR);
    EQUAL(status, 0);
}

STEP(only_hold)
{
}

STEP(exec_another_program)
{
    close(end->fd);
    MUST(execl("/bin/true", "true", NULL));
}

STEP(read_a_little)
{
    CHECK(recv_once(end, 1000, MSG_DONTWAIT) > 0 || errno == EAGAIN);
}

static void move_to_a_child(void)
{
    const pid_t child = MUST(fork());

    this_actor()->pid = child ? child : getpid();
    if (child)
        exit(0);
}

static void do_deed(struct end *end, enum deed deed)
{
    if (deed == FORK_A_HOLDER)
        in_a_child(only_hold, end);
    if (deed == SPAWN_WITHOUT_THE_SOCKET)
        in_a_child(exec_another_program, end);
    if (deed == MOVE_TO_A_CHILD)
        move_to_a_child();
    if (deed == LET_A_CHILD_READ)
        in_a_child(read_a_little, end);
    if (deed == EXEC_WITHOUT_SHUNT)
        drop_preload(end, 0);
    if (deed == EXEC_WITH_SHUNT || deed == EXEC_WITHOUT_SHUNT)
        exec_self(end, 0);
    if (deed == SET_AN_UNKNOWN_OPTION)
        set_option(end->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
}

STEP(run_leg)
{
    const union leg leg = {.argument = argument};
    const struct pumping order = {leg.to_send, leg.to_receive, leg.seed, leg.may_end};

    handle(NUISANCE, ignore, leg.seed % 2 ? SA_RESTART : 0);
    if (pump(end, &order))
        do_deed(end, leg.deed);
}

/* Only deeds below `deeds` are done. Returns whether the link will survive them. */
static bool begin_legs(struct cast c, enum deed deeds, bool may_end)
{
    struct actor *const actors[] = {c.near, c.far};
    const size_t sizes[] = {random_size(&chance, LEG_MAX) + random_below(&chance, LEG_MAX / 8),
                            random_size(&chance, LEG_MAX)};
    union leg legs[2];

    for (int i = 0; i < 2; i++) {
        const size_t coming = unread(end_of(actors[i])) + sizes[1 - i];

        legs[i].to_send = sizes[i];
        legs[i].to_receive = coming - min_size(coming, random_size(&chance, LEFTOVER_MAX));
        legs[i].deed = random_below(&chance, deeds);
        legs[i].may_end = may_end;
        legs[i].seed = random_below(&chance, 1 << 16);
    }
    for (int i = 0; i < 2; i++)
        begin(actors[i], run_leg, legs[i].argument);
    return legs[0].deed < MOVE_TO_A_CHILD && legs[1].deed < MOVE_TO_A_CHILD;
}

/* Nothing is reaped before an episode ends, so an actor's number cannot pass to a stranger. */
static void pester(struct cast c)
{
    const pid_t victim = (random_below(&chance, 2) ? c.near : c.far)->pid;

    if (random_below(&chance, 16)) {
        kill(victim, NUISANCE);
    } else {
        kill(victim, SIGSTOP);
        nap_ms((int)random_below(&chance, 10));
        kill(victim, SIGCONT);
    }
}

static void finish_legs(struct cast c)
{
    const uint64_t planned = chance;
    const int pause = 1 + (int)random_below(&chance, 8);

    while (!finishes_within(c.near, pause))
        pester(c);
    while (!finishes_within(c.far, pause))
        pester(c);
    /* How long a leg takes must not change what the seed does next. */
    chance = planned + 1;
}

static void seed_episode(unsigned episode)
{
    chance = options.seed << 32 | episode;
    trying("episode %u", episode);
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
}

static struct cast begin_episode(unsigned episode)
{
    seed_episode(episode);

    const struct cast c = warm_cast();

    for (uint64_t legs = random_below(&chance, 3); legs > 0; legs--) {
        begin_legs(c, MOVE_TO_A_CHILD, false);
        finish_legs(c);
    }
    tell(c.near, settle, 0);
    tell(c.far, settle, 0);
    return random_below(&chance, 2) ? c : (struct cast){c.far, c.near};
}

static void reap_all(void)
{
    for (int status; wait(&status) > 0;)
        CHECK(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
}

static void end_cleanly(struct cast c)
{
    const uint64_t way = random_below(&chance, 3);

    tell(c.near, get_unread, 0);
    tell(c.near, put, random_size(&chance, LEFTOVER_MAX));
    if (way == 0)
        tell(c.near, shut, SHUT_WR);
    if (way == 1)
        tell(c.near, close_copy, 0);
    leave(c.near);
    tell(c.far, get_eof, 0);
    leave(c.far);
    reap_all();
}

static void end_by_a_kill(struct cast c)
{
    begin_legs(c, NOTHING + 1, true);
    nap_ms((int)random_below(&chance, 4));
    kill_actor(c.near, SIGKILL);
    finish(c.far);
    leave(c.far);
    reap_all();
}

/* A leg that was stopped for long on a slow machine is no stall. */
#define PATIENT "SHUNT_SHIFT_AFTER=4 SHUNT_STALL_TIMEOUT_MS=600000"

CASE_WITH(forks_execs_and_signals, PROCESSES, PATIENT)
{
    for (unsigned episode = 0; episode < count_or(100); episode++) {
        const struct cast c = begin_episode(episode);

        for (int legs = 0; legs < 2;) {
            legs += !begin_legs(c, DEED_COUNT, false) || legs > 0;
            finish_legs(c);
        }
        end_cleanly(c);
    }
}

CASE_WITH(kills, PROCESSES, PATIENT)
{
    for (unsigned episode = 0; episode < count_or(100); episode++)
        end_by_a_kill(begin_episode(episode));
}

enum stage_of_shift {
    ON_TCP,
    LINK_UP,
    PAYLOAD_ON_LINK,
    STAGE_COUNT,
};

/* Leaves the stage in its argument. */
STEP(find_stage)
{
    const struct record record = record_of(end);

    this_actor()->argument = record.carrier == options.carrier ? PAYLOAD_ON_LINK
                             : record.reason == REASON_NONE    ? LINK_UP
                                                               : ON_TCP;
}

/* The deeds begin as soon as a stage is reached, so they fall on the meeting, proof and shift. */
CASE_WITH(deeds_during_the_shift, PROCESSES, PATIENT)
{
    for (unsigned episode = 0; episode < count_or(100); episode++) {
        seed_episode(episode);

        const struct cast c = cold_cast();
        const size_t wanted = STAGE_COUNT - 1 - episode % STAGE_COUNT;

        AWAIT((converse(c.near, c.far), tell(c.near, find_stage, 0), c.near->argument >= wanted));
        end_of(c.near)->settled = end_of(c.far)->settled = true;
        for (int legs = 0; legs < 2; legs++) {
            begin_legs(c, DEED_COUNT, false);
            finish_legs(c);
        }
        end_cleanly(c);
    }
}

static void dawdle(size_t microseconds)
{
    const struct timespec pause = {0, (long)microseconds * 1000};

    nanosleep(&pause, NULL);
}

STEP(do_deed_soon)
{
    dawdle(argument / DEED_COUNT);
    do_deed(end, argument % DEED_COUNT);
}

enum ending {
    SHUT_DOWN_AND_EXIT,
    CLOSE_AND_EXIT,
    ONLY_EXIT,
    ENDING_COUNT,
};

STEP(write_and_go)
{
    dawdle(argument / ENDING_COUNT);
    put(end, 1000);
    if (argument % ENDING_COUNT == SHUT_DOWN_AND_EXIT)
        shut(end, SHUT_WR);
    if (argument % ENDING_COUNT == CLOSE_AND_EXIT)
        MUST(close(end->fd));
    sem_post(&this_actor()->done);
    exit(0);
}

/* The reader gives up its link just as the writer, who alone could send the rest again, goes. */
CASE_WITH(deeds_race_with_the_end, PROCESSES, PATIENT)
{
    for (unsigned episode = 0; episode < count_or(100); episode++) {
        const struct cast c = begin_episode(episode);

        tell(c.far, get_unread, 0);
        tell(c.far, put, random_size(&chance, LEFTOVER_MAX));
        begin(c.far, write_and_go, random_size(&chance, 4000 * ENDING_COUNT));
        tell(c.near, do_deed_soon, random_size(&chance, 4000 * DEED_COUNT));
        finish(c.far);
        tell(c.near, do_deed_soon, random_below(&chance, DEED_COUNT));
        tell(c.near, get_eof, 0);
        leave(c.near);
        reap_all();
        c.far->gone = true;
    }
}

/* A cut may take the interface down, and the next handshake then finds no device. */
static bool shows_cut(const struct end *end)
{
    const struct record record = record_of(end);

    return record.reason == REASON_LINK_FAILED || record.reason == REASON_NO_DEVICE ||
           record.shifts > end->shifts;
}

STEP(expect_cut)
{
    for (const int64_t since = now_ms(); !shows_cut(end); nap_ms(1))
        if (now_ms() - since > patience_ms())
            fail_with_record(end, "no sign of the cut");
    EQUAL(record_of(end).carrier, options.carrier);
    end->settled = other_end(end)->settled = true;
}

/* Legs run for as long as the cut takes. */
CASE_WITH(cuts, PROCESSES | RDMA_ONLY, PATIENT)
{
    for (unsigned episode = 0; episode < count_or(10); episode++) {
        const struct cast c = begin_episode(episode);
        const bool idle = random_below(&chance, 4) == 0;
        const pid_t cutter = begin_cut(c.near);
        int status;

        for (bool cut = false; !cut;) {
            cut = MUST(waitpid(cutter, &status, idle ? 0 : WNOHANG)) > 0;
            begin_legs(c, MOVE_TO_A_CHILD, false);
            finish_legs(c);
        }
        converse(c.near, c.far);
        tell(c.near, expect_cut, 0);
        begin_legs(c, DEED_COUNT, false);
        finish_legs(c);
        end_cleanly(c);
        mend();
    }
}
