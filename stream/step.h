/* What both directions do within one step. */
#pragma once

#include "stream/action.h"
#include "stream/state.h"

struct step {
    struct stream *stream;
    struct stream_actions *actions;
    const struct look *look; /* or NULL */
};

struct stream_action *step_act(const struct step *step, enum action_type type);

/* Does nothing unless the channel is up. */
void step_post(const struct step *step, enum control_type type, uint64_t first, uint64_t second,
               uint64_t third);

/* Whether the look has the kernel's word. If not, the next one will. */
static inline bool step_has_input(const struct step *step)
{
    if (step->look->input)
        return true;
    step_act(step, ACTION_INSPECT);
    return false;
}

static inline bool step_has_output(const struct step *step)
{
    if (step->look->output)
        return true;
    step_act(step, ACTION_MEASURE);
    return false;
}

static inline bool step_has_both(const struct step *step)
{
    if (step->look->input && step->look->output)
        return true;
    step_act(step, ACTION_INSPECT);
    step_act(step, ACTION_MEASURE);
    return false;
}

static inline void step_blame(struct stream *stream, enum detail detail)
{
    stream->reason = detail_reason(detail);
    stream->detail = detail;
}

/* Sends both directions back to TCP, and asks the peer to do the same. The first reason stands. */
void step_go_back(const struct step *step, enum detail detail, bool is_final);

/* Gives the channel up. The connection goes on over TCP if it can. */
void step_fail(const struct step *step, enum detail detail);

/* For when bytes would otherwise be lost, doubled or reordered unnoticed. */
static inline void step_reset(const struct step *step, enum detail detail)
{
    step->stream->must_reset = detail;
}

static inline bool step_channel_is_gone(const struct stream *stream)
{
    return stream->channel >= CHANNEL_DEAD;
}
