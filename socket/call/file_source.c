#include "socket/call/file_source.h"

#include "base/scratch.h"
#include "base/sys.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/vfs.h>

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

    if (sys_fstat(file->fd, &status) != 0)
        return 0;
    file->size = status.st_blocks > 0 ? status.st_size : 0;
    if (status.st_blocks > 0 || sys_call(SYS_pipe2, ends, O_CLOEXEC) != 0)
        return 0;

    const long count = sys_call(SYS_sendfile, ends[1], file->fd, &offset, ALIGNMENT);
    const int error = count >= 0 ? 0 : errno == ESPIPE ? -EINVAL : -errno;

    file->stands_still = count > 0 && offset == file->start;
    sys_close(ends[0]);
    sys_close(ends[1]);
    return error;
}

int file_source_open(struct file_source *file, int socket)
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
    file->read_flags = RWF_NOWAIT;
    file->buffer = scratch_take(SCRATCH_SIZE);
    return file->buffer ? 0 : -ENOMEM;
}

/* pread() leaves the offset alone, so bytes that the socket does not take are not lost. */
ssize_t file_source_refill(struct file_source *file, struct cursor *bytes)
{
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

static ssize_t read_at_once(const struct file_source *file, const struct iovec *room)
{
    return sys_call(SYS_preadv2, file->fd, room, 1, file->next, 0, file->read_flags);
}

/* tmpfs refuses RWF_NOWAIT, and has no disk to wait for. */
static size_t fill(const struct supply *supply, struct iovec room)
{
    struct file_source *file = supply->argument;
    ssize_t count = read_at_once(file, &room);
    struct statfs system;

    if (count < 0 && errno == EOPNOTSUPP && sys_call(SYS_fstatfs, file->fd, &system) == 0 &&
        system.f_type == TMPFS_MAGIC) {
        file->read_flags = 0;
        count = read_at_once(file, &room);
    }
    if (count <= 0) {
        file->size = 0;
        return 0;
    }
    file->next += count;
    file->left -= (size_t)count;
    return (size_t)count;
}

struct supply file_source_supply(struct file_source *file)
{
    const size_t rest = file->size > file->next ? (size_t)(file->size - file->next) : 0;

    return (struct supply){
        .fill = fill, .argument = file, .left = min_size(file->left, rest), .is_file = true};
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
