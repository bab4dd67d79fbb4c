/* Follows the program as it makes, connects, copies and closes sockets. errno is kept. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* After socket() has made a TCP socket. */
void stream_track(int fd, bool is_sdp);
bool stream_is_sdp(int fd);
bool stream_has_been_connected(int fd);

/* After connect() has succeeded, or has left the connection in progress. */
void stream_connecting(int fd, const struct sockaddr *peer, socklen_t length, bool done);

/* Before connect(AF_UNSPEC). */
void stream_disconnecting(int fd);

/* After accept(), on a listener of any kind. */

/* `length` is 0 if the peer is not known. */
void stream_accepted(int listener, int fd, const struct sockaddr *peer, socklen_t length);

/* After `copy` has been made from `fd`. */
void stream_copied(int fd, int copy);

/* Before `fd` is closed, which the caller then does. */
void stream_forget(int fd);

/* The lowest tracked descriptor from `fd` up, or -1. */
int stream_next(int fd);

/* No descriptor from here on has ever been tracked. */
int stream_end(void);

/* The highest number of any descriptor that the library has seen the program get. */
int stream_highest_seen(void);
