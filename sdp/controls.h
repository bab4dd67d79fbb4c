/* A queue of a channel's control messages: those that wait to be sent, or to be taken. */
#pragma once

#include "link/control.h"

#include <stddef.h>

struct controls {
    uint32_t first;
    uint32_t end;
    struct control_message messages[CONTROL_BACKLOG];
};

/* The oldest, or NULL. */
static inline const struct control_message *controls_next(const struct controls *controls)
{
    return controls->first == controls->end
               ? NULL
               : &controls->messages[controls->first % CONTROL_BACKLOG];
}

/* False if the backlog is full. */
static inline bool controls_add(struct controls *controls, const struct control_message *message)
{
    if (controls->end - controls->first == CONTROL_BACKLOG)
        return false;
    controls->messages[controls->end++ % CONTROL_BACKLOG] = *message;
    return true;
}

static inline bool controls_have(const struct controls *controls, enum control_type type)
{
    for (uint32_t i = controls->first; i != controls->end; i++)
        if (controls->messages[i % CONTROL_BACKLOG].type == type)
            return true;
    return false;
}
