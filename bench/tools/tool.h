/* What the benchmark's programs share. They print their results as NAME=VALUE words. */
#pragma once

#include "base/clock.h"
#include "base/compiler.h"

#include <stdbool.h>
#include <sys/types.h>

/* Ends the program, with errno's text, unless `condition` holds. */
#define MUST(condition) ((condition) ? (void)0 : give_up(#condition))
_Noreturn void give_up(const char *what);
_Noreturn void usage(const char *arguments);

/* fork(), of a child that does not outlive its parent. */
pid_t fork_partner(void);
void await_partner(pid_t partner);

/* `family` is AF_INET, for loopback, or AF_UNIX. The kernel picks the address. */
int listen_anywhere(int family);
int listen_at(const void *address, size_t length);
int connect_to(int listener);
int connect_at(const void *address, size_t length);
int accept_from(int listener);

void send_all(int fd, const char *bytes, size_t length);

/* False at the end of the stream. */
bool receive_all(int fd, char *bytes, size_t length);

/* Whether Shunt is loaded, and has yet to shift a direction of `fd`. */
bool awaits_shift(int fd);

/* Whether what arrives on `fd` comes through Shunt's shared memory. */
bool is_on_shared_memory(int fd);

/* Of all the threads of a process; 0 is this one. */
double cpu_nanoseconds(pid_t process);

/* Adds up the numbers that follow `label` at the start of a line. A file that has gone gives 0. */
double sum_in_file(const char *path, const char *label);

/* Sorts `values`. */
uint64_t percentile(uint64_t *values, size_t count, unsigned percent);
