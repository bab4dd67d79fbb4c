/* The calls on a tracked descriptor that move no payload. Each returns what libc's does. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

int control_shutdown(int fd, int how);

/* Whether a channel's writer has shut down, which the kernel may not know yet. */
bool control_is_shut(int fd);

int control_setsockopt(int fd, int level, int name, const void *value, socklen_t length);
int control_getsockopt(int fd, int level, int name, void *value, socklen_t *length);
int control_ioctl(int fd, unsigned long request, void *argument);

/* fcntl(F_SETFL). */
int control_set_flags(int fd, int flags);

/* getpeername() or getsockname(). */
int control_get_name(int fd, bool of_peer, struct sockaddr *address, socklen_t *length);
