#include "stream/file_source.h"

#include "base/scratch.h"
#include "base/sys.h"

#include <errno.h>

static int open_source(struct file_source *file)
{
    file->start = file->offset ? *file->offset : sys_lseek(file->fd, 0, SEEK_CUR);
    if (file->start < 0)
        return file->offset || errno == ESPIPE ? -EINVAL : -errno;
    file->next = file->start;
    file->buffer = scratch_take(SCRATCH_SIZE);
    return file->buffer ? 0 : -ENOMEM;
}

/* pread() leaves the offset alone, so bytes that the socket does not take are not lost. */
ssize_t file_source_refill(struct file_source *file, struct cursor *bytes)
{
    const int error = file->buffer ? 0 : open_source(file);

    if (error)
        return error;

    const ssize_t count = sys_call(SYS_pread64, file->fd, file->buffer,
                                   min_size(file->left, SCRATCH_SIZE), file->next);

    if (count < 0)
        return errno == EISDIR ? -EINVAL : -errno;
    *bytes = cursor_of(file->buffer, (size_t)count);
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
    if (file->offset)
        *file->offset = file->start + (off_t)sent;
    else
        sys_lseek(file->fd, file->start + (off_t)sent, SEEK_SET);
}
