/* The calls that can make a mapping which would have merged with one that zero copy watches. */
#include "preload/memory.h"

#include "base/os/self.h"
#include "preload/export.h"
#include "zcopy/watch.h"

bool memory_before_mapping(int flags)
{
    if ((flags & (MAP_TYPE | MAP_ANONYMOUS)) != MEMORY_PRIVATE)
        return false;
    /* A handler that left by longjmp() would make the pause last. */
    const int saved_errno = socket_enter();

    if (watch_pause() && !self_is_borrowed())
        watch_await_end();
    errno = saved_errno;
    return true;
}

void memory_after_mapping(bool has_paused)
{
    if (!has_paused)
        return;
    watch_resume();
    socket_leave(errno);
}

/* ThreadSanitizer would call this before it can run instrumented code. */
#ifndef __SANITIZE_THREAD__
EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return UNWATCHED_FOR(flags, REAL(mmap)(address, length, protection, flags, fd, offset));
}

EXPORT_ALIAS(mmap64, mmap);
#endif

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    void *const target = va_arg(rest, void *);
    va_end(rest);

    return UNWATCHED_FOR(MEMORY_PRIVATE, REAL(mremap)(address, length, new_length, flags, target));
}

EXPORT int brk(void *end)
{
    return UNWATCHED_FOR(MEMORY_PRIVATE, REAL(brk)(end));
}

EXPORT void *sbrk(intptr_t growth)
{
    return UNWATCHED_FOR(growth > 0 ? MEMORY_PRIVATE : 0, REAL(sbrk)(growth));
}
