/* A socket's task on the service thread, from a handshake until the stream is gone. */
#pragma once

#include "socket/core/socket.h"

/* Gives the socket a task, unless it has one. */
bool duty_enrol(struct socket *sock);

/* After a hold has ended. */
void duty_resume(struct socket *sock);
