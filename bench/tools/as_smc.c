/* Preloaded, it makes a program's TCP sockets over IPv4 the kernel's SMC sockets. */
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int socket(int domain, int type, int protocol)
{
    const int is_tcp = domain == AF_INET && (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM;

    return (int)syscall(SYS_socket, is_tcp ? AF_SMC : domain, type, is_tcp ? 0 : protocol);
}

/* SMC's blocking send returns when its ring is full, which netperf takes for the end of its run. */
EXPORTED ssize_t send(int fd, const void *bytes, size_t length, int flags)
{
    size_t done = 0;

    do {
        const ssize_t sent = sendto(fd, (const char *)bytes + done, length - done, flags, NULL, 0);

        if (sent < 0)
            return done > 0 ? (ssize_t)done : sent;
        done += (size_t)sent;
    } while (done < length);
    return (ssize_t)done;
}
