/*
 * Follows the io_uring rings that a program drives through syscall(), as libuv does for its
 * epoll_ctl calls. The library makes those calls itself, and a socket that any other entry names
 * goes back to TCP. Rings that the kernel polls or that have another layout stay hidden.
 */
#pragma once

#include "base/fd_map.h"

#include <linux/io_uring.h>

extern struct fd_map urings;

/* After io_uring_setup has made `fd`. errno is kept. */
void uring_track(int fd, const struct io_uring_params *params);

/* After io_uring_register has succeeded. An entry can name such a file by its index alone. */
void uring_note_registration(unsigned operation, const void *argument, unsigned count);

/* Before the descriptors from `first` to `last` are closed. */
void uring_forget_range(unsigned first, unsigned last);

/* io_uring_enter, which `in_kernel` makes. */
long uring_enter(int fd, unsigned count, unsigned flags, long (*in_kernel)(const void *argument),
                 const void *argument);

void uring_after_fork(void);
