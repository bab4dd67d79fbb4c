#include "stream/file_source.h"

#include "base/scratch.h"
#include "base/sys.h"

#include <errno.h>

/* O_DIRECT needs the buffer and the length aligned. */
#define ALIGNMENT ((size_t)4096)
#define PIECE (SCRATCH_SIZE - ALIGNMENT)

/*
 * The kernel sends only what it can splice, and most of /proc and /dev is not. Only a try tells.
 * Files that have blocks are spared it.
 */
static int check_splice(struct file_source *file)
{
    struct stat status;
    off_t offset = file->start;
    int ends[2];

    if (sys_fstat(file->fd, &status) != 0 || status.st_blocks > 0 ||
        sys_call(SYS_pipe2, ends, O_CLOEXEC) != 0)
        return 0;

    const long count = sys_call(SYS_sendfile, ends[1], file->fd, &offset, ALIGNMENT);
    const int error = count >= 0 ? 0 : errno == ESPIPE ? -EINVAL : -errno;

    file->stands_still = count > 0 && offset == file->start;
    sys_close(ends[0]);
    sys_close(ends[1]);
    return error;
}

static int open_source(struct file_source *file, int socket)
{
    /* With no byte to send, this only judges the descriptors and the offset. */
    if (sys_call(SYS_sendfile, socket, file->fd, file->offset, (size_t)0) < 0)
        return -errno;
    file->start = file->offset ? *file->offset : sys_lseek(file->fd, 0, SEEK_CUR);
    if (file->start < 0)
        return -EINVAL;

    const int error = check_splice(file);

    if (error)
        return error;
    file->next = file->start;
    file->buffer = scratch_take(SCRATCH_SIZE);
    return file->buffer ? 0 : -ENOMEM;
}

/* pread() leaves the offset alone, so bytes that the socket does not take are not lost. */
ssize_t file_source_refill(struct file_source *file, int socket, struct cursor *bytes)
{
    const int error = file->buffer ? 0 : open_source(file, socket);

    if (error)
        return error;

    char *piece = file->buffer + -(uintptr_t)file->buffer % ALIGNMENT;
    const ssize_t count =
        sys_call(SYS_pread64, file->fd, piece, min_size(file->left, PIECE), file->next);

    if (count < 0)
        return errno == EISDIR ? -EINVAL : -errno;
    *bytes = cursor_of(piece, (size_t)count);
    file->next += count;
    file->left -= (size_t)count;
    return count;
}

void file_source_finish(struct file_source *file, size_t sent)
{
    if (!file->buffer)
        return;
    scratch_give(file->buffer, SCRATCH_SIZE);
    file->buffer = NULL;
    file->left += (size_t)(file->next - file->start) - sent;
    if (file->stands_still)
        return;
    if (file->offset)
        *file->offset = file->start + (off_t)sent;
    else
        sys_lseek(file->fd, file->start + (off_t)sent, SEEK_SET);
}
