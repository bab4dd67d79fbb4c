/* sendfile() and splice(). */
#include "base/sys.h"
#include "preload/export.h"
#include "preload/vector.h"
#include "stream/escape.h"
#include "stream/file_source.h"
#include "stream/io.h"
#include "stream/table.h"

/* A direction cannot shift under a call in the kernel, so a long one is made in pieces. */
#define PIECE ((size_t)1024 * 1024)

/* Sets `*goes_on` if the call has only stopped at the end of a piece. */
static ssize_t send_piece(int fd, int from, off_t *offset, size_t length, bool *goes_on)
{
    struct file_source file = {.fd = from, .offset = offset, .left = length};
    struct io io = {.file = &file};

    *goes_on = false;
    if (stream_send(fd, &io))
        return io.result;

    const size_t piece = io.is_counted ? min_size(length, PIECE) : length;
    const ssize_t count = stream_sent(&io, REAL(sendfile)(fd, from, offset, piece));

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
        if (count < 0)
            stream_keep_error(fd, errno);
        else
            total += (size_t)count;
    }
    errno = saved_errno;
    return (ssize_t)total;
}

/* Whether the end would lie past the largest offset, which the kernel refuses before it cuts. */
static bool overflows(int from, const off_t *offset, size_t length)
{
    if (length <= MOST_BYTES || (offset && !sys_can_read(offset)))
        return false;

    const int saved_errno = errno;
    const off_t start = offset ? *offset : sys_lseek(from, 0, SEEK_CUR);

    errno = saved_errno;
    return length > SSIZE_MAX || (start > 0 && length > (size_t)(SSIZE_MAX - start));
}

EXPORT ssize_t sendfile(int fd, int from, off_t *offset, size_t length)
{
    if (stream_tracks(from) && !stream_tracks(fd))
        stream_escape(from);
    if (!stream_tracks(fd) || length == 0 || overflows(from, offset, length))
        return REAL(sendfile)(fd, from, offset, length);
    return send_pieces(fd, from, offset, min_size(length, MOST_BYTES));
}
EXPORT_ALIAS(sendfile64, sendfile);

EXPORT ssize_t splice(int from, off_t *from_offset, int to, off_t *to_offset, size_t length,
                      unsigned flags)
{
    stream_escape(from);
    stream_escape(to);

    const ssize_t count = REAL(splice)(from, from_offset, to, to_offset, length, flags);

    if (count > 0)
        stream_count_spliced(from, to, (size_t)count);
    return count;
}
