/* Follows the program as it makes, connects, copies and closes sockets. errno is kept. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* After socket() has made a TCP socket. */
void descriptors_track(int fd, bool is_sdp);
bool descriptors_is_sdp(int fd);
bool descriptors_has_been_connected(int fd);

/* After connect() has succeeded, or has left the connection in progress. */
void descriptors_connecting(int fd, const struct sockaddr *peer, socklen_t length, bool done);

/* Before connect(AF_UNSPEC). */
void descriptors_disconnecting(int fd);

/* After accept(), on a listener of any kind. `length` is 0 if the peer is not known. */
void descriptors_accepted(int listener, int fd, const struct sockaddr *peer, socklen_t length);

/* After `copy` has been made from `fd`. */
void descriptors_copied(int fd, int copy);

/* Before `fd` is closed, which the caller then does. */
void descriptors_forget(int fd);

/*
 * The same before dup2(), by which runtimes close a socket that other threads are using. Their
 * calls must not reach the kernel's socket, so a shifted one is left to descriptors_copied().
 */
void descriptors_replacing(int fd);

/* Before any descriptor is sent to another process, and after one has come from there. */
void descriptors_passing(int fd);
void descriptors_received(int fd);

/* The highest number of any descriptor that the library has seen the program get. */
int descriptors_highest_seen(void);
