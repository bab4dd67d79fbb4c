/*
 * The library's own descriptors. They sit high, where programs do not expect to find theirs, and
 * the entry points keep close, close_range and dup2 away from them.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Moves `fd` up, close-on-exec, and returns its new number. On failure, or if `fd` is -1, returns
 * -1 with errno set; `fd` is closed in any case. Use it as own_fd_adopt(eventfd(...)).
 */
int own_fd_adopt(int fd);

/* As own_fd_adopt(), but `fd` stays open. */
int own_fd_copy(int fd);

/* Guards a descriptor that cannot move because another library keeps its number. */
void own_fd_guard(int fd);

/* Call this before another library closes a descriptor that was adopted or guarded. */
void own_fd_unguard(int fd);

/* Does nothing for -1. Keeps errno. */
void own_fd_close(int fd);

bool own_fd_is(int fd);

/* The lowest of the library's descriptors from `fd` up, or -1. */
int own_fd_next(int fd);

/* Whether the library may take one that only makes it faster. */
bool own_fd_are_plentiful(void);

/* How many it may spend on things that pass. */
size_t own_fd_allowance(void);

/* Whether any is low enough to count against RLIMIT_NOFILE as it is now. */
bool own_fd_within_limit(void);

/* Whether a program that was just given `fd` is about to need the library's numbers. */
bool own_fd_crowded_by(int fd);
