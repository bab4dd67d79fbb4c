/* The descriptors that a message passes by SCM_RIGHTS. */
#pragma once

#include <sys/socket.h>

/* Stops where the kernel would refuse the message. */
void passed_each(const struct msghdr *message, void (*visit)(int fd));
