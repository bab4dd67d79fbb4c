#include "tests/model/moves.h"

#include "tests/model/chunks.h"
#include "tests/model/executor.h"
#include "tests/model/kernel.h"
#include "tests/model/leg.h"
#include "tests/model/program.h"
#include "tests/model/promise.h"
#include "tests/model/transfer.h"
#include "tests/model/verdict.h"

static bool cut(struct world *world, int side)
{
    if (side == 1 || !scenario.is_lossy || leg_is_broken(world))
        return false;
    world->is_cut = world->has_lost_channel = true;
    return true;
}

static bool shift(struct world *world, int side)
{
    if (side == 1 || world->shifts > scenario.shifts_again || world->is_reset)
        return false;
    for (int i = 0; i < 2; i++)
        if (world->end[i].stream || world->end[i].has_shut_writing ||
            (world->end[i].program != PROGRAM_RUNNING && world->end[i].program != PROGRAM_PLAIN))
            return false;
    world->shifts++;
    for (int i = 0; i < 2; i++) {
        world->end[i].program = PROGRAM_RUNNING;
        executor_begin(world, i);
    }
    return true;
}

static const struct {
    const char *name;
    bool (*make)(struct world *world, int side);
    enum mover mover;
    unsigned event;
} moves[] = {
    {"step", executor_step, MOVER_END, 0},
    {"carry", kernel_carry, MOVER_NETWORK, 0},
    {"land", leg_land, MOVER_NETWORK, 0},
    {"confirm", leg_confirm, MOVER_NETWORK, 0},
    {"release", leg_release, MOVER_OTHER_END, 0},
    {"complete", transfer_complete, MOVER_NETWORK, 0},
    {"answer", chunks_answer, MOVER_END, 0},
    {"get credit", chunks_get_credit, MOVER_OTHER_END, 0},
    {"notice", leg_notice_death, MOVER_END, 0},
    {"news", executor_look_on_news, MOVER_END, 0},
    {"edge", executor_look_on_edge, MOVER_END, 0},
    {"inspect", executor_inspect, MOVER_END, 0},
    {"tidy", executor_tidy, MOVER_END, 0},
    {"go on", program_go_on, MOVER_END, 0},
    {"read", program_read, MOVER_END, 0},
    {"end patience", executor_end_patience, MOVER_END, 0},
    {"end doubt", executor_end_doubt, MOVER_END, 0},
    {"spill", chunks_spill, MOVER_END, 0},
    {"time out", transfer_time_out, MOVER_END, 0},
    {"look", executor_look_unasked, MOVER_NOBODY, 0},
    {"audit", executor_audit, MOVER_NOBODY, 0},
    {"write", program_write, MOVER_NOBODY, 0},
    {"advertise", program_advertise, MOVER_NOBODY, 0},
    {"lend", program_lend, MOVER_NOBODY, 0},
    {"write to offer", program_write_to_offer, MOVER_NOBODY, 0},
    {"offer", program_offer, MOVER_NOBODY, 0},
    {"decline", program_decline, MOVER_NOBODY, 0},
    {"exit", program_exit, MOVER_NOBODY, 0},
    {"exec", program_exec, MOVER_NOBODY, 0},
    {"shift", shift, MOVER_NOBODY, 0},
    {"go back", program_go_back, MOVER_NOBODY, MAY_GO_BACK},
    {"give shift up", executor_give_shift_up, MOVER_NOBODY, MAY_GO_BACK},
    {"shut write", program_shut_write, MOVER_NOBODY, MAY_SHUT_WRITE},
    {"shut both", program_shut_both, MOVER_NOBODY, MAY_SHUT_BOTH},
    {"close", program_close, MOVER_NOBODY, MAY_CLOSE},
    {"begin exit", program_begin_exit, MOVER_NOBODY, MAY_EXIT},
    {"abort", program_abort, MOVER_NOBODY, MAY_ABORT},
    {"escape", program_escape, MOVER_NOBODY, MAY_ESCAPE},
    {"change user", program_change_user, MOVER_NOBODY, MAY_CHANGE_USER},
    {"hidden write", program_write_hidden, MOVER_NOBODY, MAY_WRITE_HIDDEN},
    {"hidden read", program_read_hidden, MOVER_NOBODY, MAY_READ_HIDDEN},
    {"die", program_die, MOVER_NOBODY, MAY_DIE},
    {"cut", cut, MOVER_NOBODY, MAY_CUT},
    {"give up", transfer_give_up, MOVER_NOBODY, MAY_GIVE_UP},
};

const unsigned move_count = 2 * sizeof moves / sizeof moves[0];

static void finish_loop(struct world *world, int side)
{
    for (unsigned steps = 0; !verdict.fault && executor_step(world, side); steps++) {
        expect(steps < 100, "a loop of looks never ends");
        promise_note_step(world);
    }
}

static bool is_finished(const struct world *world)
{
    return !world->end[0].stream && !world->end[1].stream && world->shifts > scenario.shifts_again;
}

bool move_make(struct world *world, unsigned move)
{
    const unsigned event = moves[move / 2].event;
    const bool was_reset = world->is_reset;
    const int side = move % 2;

    if (event && (world->events_left == 0 || !(scenario.may[side] & event)))
        return false;
    if (!moves[move / 2].make(world, side))
        return false;
    promise_note_step(world);
    world->events_left -= event != 0;
    if (scenario.is_coarse)
        finish_loop(world, side);
    if (world->is_reset && !was_reset)
        promise_check_reset(world);
    if (world->is_reset || is_finished(world))
        world->events_left = 0;
    return true;
}

enum mover move_mover(const struct world *world, unsigned move)
{
    const enum mover mover = moves[move / 2].mover;
    const bool needs_channel = mover >= MOVER_OTHER_END && moves[move / 2].make != kernel_carry;

    return needs_channel && leg_is_broken(world) ? MOVER_NOBODY : mover;
}

bool move_is_event(unsigned move)
{
    return moves[move / 2].event != 0;
}

const char *move_name(unsigned move)
{
    return moves[move / 2].name;
}

/* Timers come last in the table, so none is reached while anything else can be done. */
static void settle(struct world *world)
{
    for (unsigned move = 0; moves[move / 2].make != executor_end_patience && !verdict.fault;)
        move = move_make(world, move) ? 0 : move + 1;
}

void moves_begin(struct world *world)
{
    const struct scenario proper = scenario;

    memset(world, 0, sizeof *world);
    world->events_left = scenario.events;
    shift(world, 0);
    if (!scenario.is_shifted)
        return;
    scenario.receive_buffer = sizeof(struct proof_bytes) / WORD;
    scenario.is_starved = false;
    settle(world);
    expect(executor_stream(world, 0) && stream_sink(executor_stream(world, 0)) == SINK_CHANNEL,
           "it does not shift");
    for (int side = 0; side <= scenario.is_two_way; side++)
        for (unsigned i = 0; i < scenario.unread; i++) {
            program_write(world, side);
            leg_land(world, side);
            leg_confirm(world, side);
        }
    scenario = proper;
}
