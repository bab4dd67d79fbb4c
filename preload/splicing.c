/* sendfile() and splice(). */
#include "base/os/pointer.h"
#include "preload/export.h"
#include "preload/vector.h"
#include "socket/call/file_source.h"
#include "socket/call/send.h"
#include "socket/core/kernel.h"
#include "socket/life/escape.h"
#include "socket/life/lookup.h"

#include <limits.h>

/* A direction cannot shift under a call in the kernel, so a long one is made in pieces. */
#define PIECE ((size_t)1024 * 1024)

#define SPLICE_FLAGS ((unsigned)(SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT))

/* Sets `*goes_on` if the call has only stopped at the end of a piece. */
static ssize_t send_piece(int fd, int from, off_t *offset, size_t length, bool *goes_on)
{
    struct file_source file = {.fd = from, .offset = offset, .left = length};
    struct io io = {.file = &file};

    *goes_on = false;
    if (io_send(fd, &io))
        return io.result;

    const size_t piece = io.sock && io.is_counted ? min_size(length, PIECE) : length;
    const ssize_t count = io_sent(&io, REAL(sendfile)(fd, from, offset, piece));

    *goes_on = count == (ssize_t)piece && piece < length;
    return count;
}

static ssize_t send_pieces(int fd, int from, off_t *offset, size_t length)
{
    const int saved_errno = errno;
    size_t total = 0;

    for (bool goes_on = true; goes_on;) {
        const ssize_t count = send_piece(fd, from, offset, length - total, &goes_on);

        if (count < 0 && total == 0)
            return -1;
        const int error = errno;

        /* An error of the file's is not the next call's business. */
        if (count < 0 && kernel_is_dead(fd))
            io_keep_error(fd, error);
        total += count < 0 ? 0 : (size_t)count;
    }
    errno = saved_errno;
    return (ssize_t)total;
}

/* Whether the end would lie past the largest offset, which the kernel refuses before it cuts. */
static bool overflows(int from, const off_t *offset, size_t length)
{
    if (offset ? !pointer_is_readable(offset) : length <= MOST_BYTES)
        return false;

    const int saved_errno = errno;
    const off_t start = offset ? *offset : sys_lseek(from, 0, SEEK_CUR);

    errno = saved_errno;
    return length > SSIZE_MAX || (start > 0 && length > (size_t)(SSIZE_MAX - start));
}

static bool is_pipe_end(int fd, int wrong_access)
{
    const int saved_errno = errno;
    struct stat status;
    const bool is = sys_fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode) &&
                    (sys_fcntl(fd, F_GETFL, 0) & O_ACCMODE) != wrong_access;

    errno = saved_errno;
    return is;
}

/* The kernel refuses anything but a pipe at a socket's other side, and then nothing changes. */
static void escape_into_pipe(int fd, int pipe, int wrong_access, enum detail detail)
{
    if (table_may_shift(fd) && is_pipe_end(pipe, wrong_access))
        escape_for_good(fd, detail);
}

EXPORT ssize_t sendfile(int fd, int from, off_t *offset, size_t length)
{
    if (!offset && length > 0 && length <= SSIZE_MAX)
        escape_into_pipe(from, fd, O_RDONLY, DETAIL_SENDFILE);
    if (!table_has(fd) || length == 0 || overflows(from, offset, length))
        return REAL(sendfile)(fd, from, offset, length);
    return send_pieces(fd, from, offset, min_size(length, MOST_BYTES));
}
EXPORT_ALIAS(sendfile64, sendfile);

EXPORT ssize_t splice(int from, off_t *from_offset, int to, off_t *to_offset, size_t length,
                      unsigned flags)
{
    if (!from_offset && !to_offset && length > 0 && !(flags & ~SPLICE_FLAGS)) {
        escape_into_pipe(from, to, O_RDONLY, DETAIL_SPLICE);
        /* Only in this direction does every kernel refuse a longer one. */
        if (length <= SSIZE_MAX)
            escape_into_pipe(to, from, O_WRONLY, DETAIL_SPLICE);
    }

    const ssize_t count = REAL(splice)(from, from_offset, to, to_offset, length, flags);

    if (count > 0)
        io_count_spliced(from, to, (size_t)count);
    return count;
}
