/* What a served call must know of the socket's flags and options. The kernel is asked once. */
#pragma once

#include "stream/conn.h"

bool mode_is_blocking(struct conn *conn);

/* SO_RCVTIMEO for POLLIN, else SO_SNDTIMEO, in nanoseconds; 0 for none. */
uint64_t mode_timeout(struct conn *conn, unsigned interest);

/* TCP_INQ. */
bool mode_reports_queue(struct conn *conn);

/* The program has changed O_NONBLOCK or one of these options. */
void mode_changed(struct conn *conn);

/* A negative timeout expires at once, but the kernel reads it back as none. */
void mode_note_timeout(struct conn *conn, unsigned interest, bool is_negative);

/* The interests whose timeouts are negative. */
unsigned mode_expired(const struct conn *conn);
