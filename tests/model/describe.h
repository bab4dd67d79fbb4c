/* Words for the trace that leads to a fault. */
#pragma once

#include "stream/stream.h"

void describe_action(const struct stream_action *action);
void describe_look(const struct look *look, const struct stream *after);
