/*
 * Tells whether a program's pages are still the ones that were there before. docs/zero-copy.md has
 * the argument. None of these calls keeps errno.
 */
#pragma once

#include "zcopy/mapping.h"

#define WATCH_UNSURE UINT64_C(0)

/*
 * If two calls give the same stamp, pages of the second's span that were pinned after the first are
 * still in place, and writable. Stamps never fall, but any call may give WATCH_UNSURE.
 */
uint64_t watch_stamp(struct span span);

/* Has `span` watched if it can be, starting the watch if need be. Returns its stamp. */
uint64_t watch_add(struct span span);

/* Makes the watch give up its thread and descriptors soon. It starts again on need. */
void watch_end(void);

/* Ends the watch for good, and waits for that: the program wants a userfaultfd of its own. */
void watch_forbid(void);

/*
 * A new mapping does not merge with a watched neighbour, and mremap() refuses what is not one
 * mapping. So nothing is watched from watch_pause() to watch_resume(), once watch_await_end() has
 * returned. The first says whether there is anything to wait for, and makes no system call.
 */
bool watch_pause(void);
void watch_await_end(void);
void watch_resume(void);

void watch_after_fork(void);
