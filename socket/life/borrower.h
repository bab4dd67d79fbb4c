/*
 * A vfork() child has its own descriptors but the parent's memory, so it must change no socket. It
 * marks those that it uses or passes on, and no stream begins until the parent has seen the marks.
 * One that has a stream is sent back by a thread of the parent's, the attendant: see vfork.h.
 */
#pragma once

#include <stdbool.h>

/* The child shares these with the thread that it has suspended. */
extern __thread bool borrower_is_vfork_child;
extern __thread int borrower_to_attendant;

/* In a child that borrows the parent's memory, for any descriptor. errno is kept. */
void borrower_pass_on(int fd);
