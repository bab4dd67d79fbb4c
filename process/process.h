/* What happens to all sockets at once: at the start, at exit and exec, and around a sandbox. */
#pragma once

#include "stats/detail.h"

#include <stdbool.h>

/* When the library is loaded. */
void process_start(void);

/* Whether any connection has a channel, or may get one. */
bool process_is_active(void);

/* Closes every connection, and waits until no byte depends on this process any more. */
void process_exit(void);

/* This and process_suspend() return whether the call after the event is due. errno is kept. */
bool process_before_exec(void);
void process_after_failed_exec(void);

/* Ends every channel and the library's threads, for a change of credentials or the like. */
bool process_suspend(enum detail detail);
void process_resume(void);

/* The process is about to forbid itself new threads. */
void process_before_thread_ban(void);

/* The program is about to use a userfaultfd, and a mapping can belong to only one. */
void process_before_userfaultfd(void);

/* Keeps every socket that exists now on TCP for good. */
void process_abandon_all(enum detail detail);

/* Gives the library's descriptors back to the program. False if it had none. */
bool process_vacate(enum detail detail);

/* For a seccomp filter, under which any system call of the library's own could be fatal. */
void process_go_inert(void);
