/* What a served call must know of the socket's flags and options. The kernel is asked once. */
#pragma once

#include "socket/core/socket.h"

bool mode_is_blocking(struct socket *sock);

/* Before the answer decides a call: a program that cannot be asked may have changed it. */
void mode_distrust(struct socket *sock);

/* SO_RCVTIMEO for POLLIN, else SO_SNDTIMEO, in nanoseconds; 0 for none. */
uint64_t mode_timeout(struct socket *sock, unsigned interest);

/* TCP_INQ. */
bool mode_reports_queue(struct socket *sock);

/* The program has changed O_NONBLOCK or one of these options. */
void mode_changed(struct socket *sock);

/* A negative timeout expires at once, but the kernel reads it back as none. */
void mode_note_timeout(struct socket *sock, unsigned interest, bool is_negative);

/* The interests whose timeouts are negative. */
unsigned mode_expired(const struct socket *sock);
