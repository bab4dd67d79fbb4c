#include "base/log.h"

#include "base/sys.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>

#define LINE_SIZE 1024

static const char *log_destination;

/* What descriptors 1 and 2 were at the start, since a program may close one and reuse its number.
 */
static struct stat first_outputs[STDERR_FILENO + 1];
static bool outputs_known;

void log_remember_outputs(void)
{
    const int saved_errno = errno;

    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && !outputs_known; fd++)
        if (sys_fstat(fd, &first_outputs[fd]) != 0)
            first_outputs[fd] = (struct stat){0};
    outputs_known = true;
    errno = saved_errno;
}

void log_open(const char *destination)
{
    log_remember_outputs();
    log_destination = destination;
}

/* A write past the limit on file size would raise SIGXFSZ in the program. */
static bool fits(const struct stat *file, size_t length)
{
    struct rlimit limit;

    return !S_ISREG(file->st_mode) || sys_getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
           (rlim_t)file->st_size + length <= limit.rlim_cur;
}

static void write_file(int fd, const struct stat *file, const char *text, size_t length)
{
    /* A pipe that has lost its reader would raise SIGPIPE. */
    if (fits(file, length) && !(sys_events_now(fd, POLLOUT) & (POLLERR | POLLHUP)))
        sys_write(fd, text, length);
}

static void write_output(int fd, const char *text, size_t length)
{
    struct stat now;

    log_remember_outputs();
    if (sys_fstat(fd, &now) == 0 && now.st_dev == first_outputs[fd].st_dev &&
        now.st_ino == first_outputs[fd].st_ino)
        write_file(fd, &now, text, length);
}

/* syslog() would share its name, options and socket with the program's own use of it. */
static void write_syslog(const char *text, size_t length)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "/dev/log"};
    char priority[8];
    struct iovec parts[] = {
        {priority, (size_t)snprintf(priority, sizeof priority, "<%d>", LOG_USER | LOG_INFO)},
        {(char *)text, length - 1},
    };
    const struct msghdr message = {
        .msg_name = &address, .msg_namelen = sizeof address, .msg_iov = parts, .msg_iovlen = 2};
    const int fd = sys_socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return;
    sys_sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    sys_close(fd);
}

static void append_to_path(const char *path, const char *text, size_t length)
{
    const int fd = sys_open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK, 0666);
    struct stat file;

    if (fd < 0)
        return;
    if (sys_fstat(fd, &file) == 0)
        write_file(fd, &file, text, length);
    sys_close(fd);
}

void log_append(const char *path, const char *text, size_t length)
{
    const int saved_errno = errno;

    if (strcmp(path, "/dev/stdout") == 0)
        write_output(STDOUT_FILENO, text, length);
    else if (strcmp(path, "/dev/stderr") == 0)
        write_output(STDERR_FILENO, text, length);
    else
        append_to_path(path, text, length);
    errno = saved_errno;
}

/* Adds the message and a newline to the `used` bytes of `line`, and returns the new length. */
__attribute__((format(printf, 3, 0))) static size_t finish_line(char line[LINE_SIZE], size_t used,
                                                                const char *format, va_list values)
{
    const int added = vsnprintf(line + used, LINE_SIZE - used, format, values);

    used = min_size(used + (added > 0 ? (size_t)added : 0), LINE_SIZE - 1);
    line[used] = '\n';
    return used + 1;
}

void log_line(const char *format, ...)
{
    const int saved_errno = errno;
    char line[LINE_SIZE];
    va_list values;

    if (!log_destination)
        return;
    size_t length = (size_t)snprintf(line, sizeof line, "shunt[%d]: ", sys_getpid());
    errno = saved_errno;
    va_start(values, format);
    length = finish_line(line, length, format, values);
    va_end(values);

    if (strcmp(log_destination, "stderr") == 0)
        write_output(STDERR_FILENO, line, length);
    else if (strcmp(log_destination, "syslog") == 0)
        write_syslog(line, length);
    else
        log_append(log_destination, line, length);
    errno = saved_errno;
}

void log_complain(const char *format, ...)
{
    const int saved_errno = errno;
    char line[LINE_SIZE] = "shunt: ";
    va_list values;

    va_start(values, format);
    const size_t length = finish_line(line, strlen(line), format, values);
    va_end(values);
    write_output(STDERR_FILENO, line, length);
    errno = saved_errno;
}
