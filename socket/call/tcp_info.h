/* TCP_INFO as it would be if TCP had carried every byte. */
#pragma once

#include "socket/core/socket.h"

/* Amends the `length` bytes that the kernel has given. */
void tcp_info_amend(struct socket *sock, void *answer, size_t length);
