/* glibc's stdio reads, writes and closes with calls of its own, which no preload can see. */
#include "preload/export.h"
#include "socket/call/descriptors.h"
#include "socket/life/escape.h"

EXPORT FILE *fdopen(int fd, const char *mode)
{
    FILE *file = REAL(fdopen)(fd, mode);

    if (file)
        escape_for_good(fd, DETAIL_FDOPEN);
    return file;
}

static void forget_file(FILE *file)
{
    if (table_end() == 0 || !file)
        return;

    const int saved_errno = errno;

    preload_forget(fileno_unlocked(file));
    errno = saved_errno;
}

EXPORT int fclose(FILE *file)
{
    forget_file(file);
    return REAL(fclose)(file);
}

EXPORT FILE *freopen(const char *path, const char *mode, FILE *file)
{
    forget_file(file);
    return REAL(freopen)(path, mode, file);
}

EXPORT_ALIAS(freopen64, freopen);

EXPORT int vdprintf(int fd, const char *format, va_list values)
{
    escape_for_good(fd, DETAIL_DPRINTF);
    return REAL(vdprintf)(fd, format, values);
}

EXPORT int dprintf(int fd, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    const int result = vdprintf(fd, format, values);
    va_end(values);
    return result;
}

EXPORT int __vdprintf_chk(int fd, int level, const char *format, va_list values)
{
    escape_for_good(fd, DETAIL_DPRINTF);
    return REAL(__vdprintf_chk)(fd, level, format, values);
}

EXPORT int __dprintf_chk(int fd, int level, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    const int result = __vdprintf_chk(fd, level, format, values);
    va_end(values);
    return result;
}

EXPORT void backtrace_symbols_fd(void *const *frames, int count, int fd)
{
    escape_for_good(fd, DETAIL_BACKTRACE);
    REAL(backtrace_symbols_fd)(frames, count, fd);
}
