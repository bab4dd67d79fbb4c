/*
 * Clears what a stream will not use again, so that states which differ only in their past count as
 * one. A stream that did use it would go wrong in the model, and be caught.
 */
#pragma once

#include "stream/state.h"

void scrub(struct stream *stream);
