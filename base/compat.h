/*
 * What the headers of RHEL 8 (glibc 2.28, Linux 4.18) lack. The Makefile puts this before every
 * file. A name that is here compiles everywhere, but a kernel may still refuse it.
 */
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* These numbers are the same on x86-64, arm64, POWER, RISC-V and s390x. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

#ifndef SO_TIMESTAMP_NEW
#define SO_TIMESTAMP_OLD SO_TIMESTAMP
#define SO_TIMESTAMPNS_OLD SO_TIMESTAMPNS
#define SO_TIMESTAMPING_OLD SO_TIMESTAMPING
#define SO_RCVTIMEO_OLD SO_RCVTIMEO
#define SO_SNDTIMEO_OLD SO_SNDTIMEO
#define SO_TIMESTAMP_NEW 63
#define SO_TIMESTAMPNS_NEW 64
#define SO_TIMESTAMPING_NEW 65
#define SO_RCVTIMEO_NEW 66
#define SO_SNDTIMEO_NEW 67
#endif
#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif

/* The headers that may define these come later, and some of them exclude each other. */
#if !__GLIBC_PREREQ(2, 31)
#define IPV6_MULTICAST_ALL 29
#define TCP_INQ 36
#define TCP_CM_INQ TCP_INQ
#endif

#ifndef CLOSE_RANGE_UNSHARE
#define CLOSE_RANGE_UNSHARE (1U << 1)
#define CLOSE_RANGE_CLOEXEC (1U << 2)
#endif

#if !__GLIBC_PREREQ(2, 32)
#define strerrordesc_np(error) ((const char *)strerror(error))
#define strerrorname_np(error) ((const char *)strerror(error))
#define sigabbrev_np(signal) ((const char *)strsignal(signal))
#endif

/* The library defines these itself, since a program may meet it on a newer libc. */
#if !__GLIBC_PREREQ(2, 34)
int close_range(unsigned first, unsigned last, int flags);
void closefrom(int first);
int execveat(int folder, const char *path, char *const arguments[], char *const environment[],
             int flags);
pid_t _Fork(void);
#endif
#if !__GLIBC_PREREQ(2, 35)
struct epoll_event;
int epoll_pwait2(int fd, struct epoll_event *events, int capacity, const struct timespec *timeout,
                 const sigset_t *mask);
#endif
