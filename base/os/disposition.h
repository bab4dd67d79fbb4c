/*
 * The dispositions of signals, as the program set them and as the kernel holds them. The kernel has
 * a trampoline in the place of each handler, and perhaps a guard in the place of a deadly SIG_DFL.
 * The program sees neither.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

typedef void (*handler_function)(int number, siginfo_t *info, void *context);

/* Both hold until disposition_withdraw(). A forked child has no guard. */
void disposition_intercept(handler_function trampoline);
void disposition_guard(handler_function guard);
void disposition_withdraw(void);
void disposition_after_fork(void);

/* Whether the guard is this process's own, and not a parent's. A system call. */
bool disposition_is_guarding(void);

/* The signals that would reach the guard now. */
uint64_t disposition_guarded(void);

/* For the trampoline, which will call it: the program's handler. */
handler_function disposition_take_handler(int number);

/* For the trampoline, which will not: undoes SA_RESETHAND. Returns whether calls restart. */
bool disposition_keep_handler(int number);

int disposition_set_action(int number, const struct sigaction *action, struct sigaction *old);
sighandler_t disposition_set_handler(sighandler_t (*real)(int, sighandler_t), int number,
                                     sighandler_t handler);
