/* The calls that make, connect and control sockets. */
#include "base/os/own_fd.h"
#include "base/os/pointer.h"
#include "preload/export.h"
#include "socket/call/control.h"
#include "socket/call/descriptors.h"
#include "socket/life/lookup.h"

#include <linux/userfaultfd.h>

/* OFED's numbers. Linux has since given them to families that have no stream sockets. */
#define AF_INET_SDP 27
#define AF_INET6_SDP 28

static int without_sdp(int family)
{
    return family == AF_INET_SDP ? AF_INET : family == AF_INET6_SDP ? AF_INET6 : family;
}

/* Calls that Shunt does not see will need descriptors too. */
static void leave_room_after(int fd)
{
    if (own_fd_crowded_by(fd))
        process_vacate(DETAIL_DESCRIPTOR_LIMIT);
}

EXPORT int socket(int family, int type, int protocol)
{
    const int inet = without_sdp(family);
    const bool is_tcp = (inet == AF_INET || inet == AF_INET6) &&
                        (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
                        (protocol == 0 || protocol == IPPROTO_TCP);
    const int fd = WITH_ROOM(REAL(socket)(is_tcp ? inet : family, type, protocol));

    if (fd >= 0 && is_tcp) {
        descriptors_track(fd, inet != family);
        leave_room_after(fd);
    }
    return fd;
}

/* A program that opened an SDP socket may name that family in its addresses too. */
static const struct sockaddr *as_inet(int fd, const struct sockaddr *address, socklen_t length,
                                      struct sockaddr_storage *copy)
{
    if (!descriptors_is_sdp(fd) || length < sizeof *address || length > sizeof *copy ||
        !pointer_is_readable(address) || !pointer_is_readable((const char *)address + length - 1))
        return address;
    memcpy(copy, address, length);
    copy->ss_family = (sa_family_t)without_sdp(copy->ss_family);
    return (const struct sockaddr *)copy;
}

EXPORT int bind(int fd, const struct sockaddr *address, socklen_t length)
{
    struct sockaddr_storage copy;

    return REAL(bind)(fd, as_inet(fd, address, length, &copy), length);
}

EXPORT int connect(int fd, const struct sockaddr *address, socklen_t length)
{
    struct sockaddr_storage copy;

    /* Only then is the address looked at before the kernel has found it readable. */
    if (descriptors_has_been_connected(fd) && length >= sizeof address->sa_family &&
        length <= sizeof copy && pointer_is_readable(address) && address->sa_family == AF_UNSPEC)
        descriptors_disconnecting(fd);
    address = as_inet(fd, address, length, &copy);

    const int result = REAL(connect)(fd, address, length);

    if (table_has(fd) && (result == 0 || errno == EINPROGRESS || errno == EINTR) &&
        address->sa_family != AF_UNSPEC)
        descriptors_connecting(fd, address, length, result == 0);
    return result;
}

/* The kernel gives the address's whole length, also if it had no room for it. */
static int accepted(int listener, int fd, const struct sockaddr *address, const socklen_t *length,
                    socklen_t room)
{
    if (fd >= 0) {
        descriptors_accepted(listener, fd, address, room > 0 && *length <= room ? *length : 0);
        leave_room_after(fd);
    }
    return fd;
}

static socklen_t room_for(const struct sockaddr *address, const socklen_t *length)
{
    return address && !start_is_inert() && pointer_is_readable(length) ? *length : 0;
}

EXPORT int accept(int listener, struct sockaddr *address, socklen_t *length)
{
    const socklen_t room = room_for(address, length);

    return accepted(listener, WITH_ROOM(REAL(accept)(listener, address, length)), address, length,
                    room);
}

EXPORT int accept4(int listener, struct sockaddr *address, socklen_t *length, int flags)
{
    const socklen_t room = room_for(address, length);

    return accepted(listener, WITH_ROOM(REAL(accept4)(listener, address, length, flags)), address,
                    length, room);
}

EXPORT int shutdown(int fd, int how)
{
    return table_has(fd) ? control_shutdown(fd, how) : REAL(shutdown)(fd, how);
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    return table_has(fd) ? control_setsockopt(fd, level, name, value, length)
                         : REAL(setsockopt)(fd, level, name, value, length);
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    return table_has(fd) ? control_getsockopt(fd, level, name, value, length)
                         : REAL(getsockopt)(fd, level, name, value, length);
}

EXPORT int getsockname(int fd, struct sockaddr *address, socklen_t *length)
{
    return control_get_name(fd, false, address, length);
}

EXPORT int getpeername(int fd, struct sockaddr *address, socklen_t *length)
{
    return control_get_name(fd, true, address, length);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;

    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (UNLIKELY((uint32_t)request == UFFDIO_API))
        process_before_userfaultfd();
    return table_has(fd) ? control_ioctl(fd, request, argument)
                         : REAL(ioctl)(fd, request, argument);
}
