/* Ends the process by a signal that was caught, as if it had not been. For signal handlers. */
#pragma once

#include <stdbool.h>

/* Returns only in process 1, which the signal would not have ended either. */
void death_now(int number);

/* True for the first caller, who must come to death_now(). Its signal is the one that kills. */
bool death_begin(int number);

bool death_is_on_this_thread(void);

/* After death_begin(): kills a second from now, should its caller be stuck. */
void death_hasten(void);

/* The same for another thread, which must not go back to the program meanwhile. */
void death_await(void);

void death_after_fork(void);
