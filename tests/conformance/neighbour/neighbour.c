/* A library to preload after Shunt. It holds its lock across fork(), as socket_wrapper does. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;

static void take(void)
{
    pthread_mutex_lock(&table);
}

static void give(void)
{
    pthread_mutex_unlock(&table);
}

__attribute__((constructor)) static void start(void)
{
    pthread_atfork(take, give, give);
}

#define NEXT(name) (take(), give(), (__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

int close(int fd)
{
    return NEXT(close)(fd);
}

int eventfd(unsigned count, int flags)
{
    return NEXT(eventfd)(count, flags);
}

int epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
    return NEXT(epoll_ctl)(set, operation, fd, event);
}

int munmap(void *memory, size_t size)
{
    return NEXT(munmap)(memory, size);
}

/* A case sets this, to act at the last moment before a sleep. */
void (*neighbour_before_wait)(void);

int epoll_pwait(int set, struct epoll_event *events, int capacity, int timeout,
                const sigset_t *mask)
{
    if (neighbour_before_wait && timeout != 0)
        neighbour_before_wait();
    return NEXT(epoll_pwait)(set, events, capacity, timeout, mask);
}

int epoll_wait(int set, struct epoll_event *events, int capacity, int timeout)
{
    if (neighbour_before_wait && timeout != 0)
        neighbour_before_wait();
    return NEXT(epoll_wait)(set, events, capacity, timeout);
}
