#include "stream/step.h"

struct stream_action *step_act(const struct step *step, enum action_type type)
{
    struct stream_action *action = &step->actions->list[step->actions->count++];

    action->type = type;
    return action;
}

void step_post(const struct step *step, enum control_type type, uint64_t first, uint64_t second,
               uint64_t third)
{
    if (step->stream->channel != CHANNEL_UP)
        return;
    step_act(step, ACTION_POST)->message = (struct control_message){type, {first, second, third}};
    step->stream->view.delivered = false;
}

void step_go_back(const struct step *step, enum detail detail, bool is_final)
{
    struct stream *stream = step->stream;

    if (stream->tx.course == COURSE_STAY)
        stream->tx.course = COURSE_BACK;
    if (detail == DETAIL_NONE || stream->reason != REASON_NONE)
        return;
    step_blame(stream, detail);
    step_post(step, CONTROL_RETURN, stream->reason, is_final, detail);
}

void step_fail(const struct step *step, enum detail detail)
{
    if (step->stream->channel != CHANNEL_UP)
        return;
    step_act(step, ACTION_FAIL)->reason = detail_reason(detail);
    step->stream->failed_for = detail;
    step->stream->channel = CHANNEL_FAILING;
}
