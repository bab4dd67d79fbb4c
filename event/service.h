/*
 * The service thread, which works while the program is elsewhere. It has all signals blocked,
 * starts with the first task and ends soon after the last.
 */
#pragma once

#include "event/task.h"
#include "event/threads.h"

#include <stdbool.h>
#include <stdint.h>

/* Has `notice` run, as a task does, whenever the process seems to have been stopped. */
void service_after_stop(void (*notice)(void));

/* From any thread. False, with errno set, if the thread cannot be started. */
bool service_enrol(struct task *task, void (*run)(struct task *task));

/* Starts the thread while that is still allowed, and keeps it until service_await_end(). */
void service_keep(void);

/* On the service thread only, after service_unwatch(). The task may then be freed. */
void service_retire(struct task *task);

/* From any thread; these do nothing for a task that is not enrolled. */
void service_wake(struct task *task);

/*
 * Runs the task at `when` (see base/clock.h), unless it is due earlier: that costs one load.
 * The time is forgotten when it comes, so a task that still needs a later one asks again.
 */
void service_wake_at(struct task *task, uint64_t when);

/* From any thread, for an enrolled task. Adds or changes the watch; `events` are epoll's. */
bool service_watch(struct task *task, int fd, uint32_t events);

/* Always before closing `fd`: a forked child may keep the file, and with it the watch, alive. */
void service_unwatch(int fd);

/* Keeps the service thread between two tasks. */
void service_pause(void);
void service_resume(void);

/* The same for one system call, without waiting for another thread's pause. These do not nest. */
void service_exclude(void);
void service_admit(void);

/* Waits until all of the library's threads are gone, which needs every task to retire. */
bool service_await_end(uint64_t deadline);

/* The program's main thread has exited: end the process if only the library's threads are left. */
void service_outlive_nobody(void);

/* In a forked child, whose parent had paused the service: forgets every task and thread. */
void service_after_fork(void);
