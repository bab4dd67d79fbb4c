#include "shm/region.h"

#include "base/own_fd.h"
#include "base/sys.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define SIZE_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

/* Growing a file past the limit does not just fail: it raises SIGXFSZ. */
static bool file_limit_allows(size_t size)
{
    struct rlimit limit;

    return sys_getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= size;
}

int shm_region_create(size_t size)
{
    if (!file_limit_allows(size))
        return -1;

    const int fd = own_fd_adopt(sys_memfd_create("shunt-link", MFD_CLOEXEC | MFD_ALLOW_SEALING));

    if (fd >= 0 && sys_ftruncate(fd, (off_t)size) == 0 &&
        sys_fcntl(fd, F_ADD_SEALS, SIZE_SEALS) == 0)
        return fd;
    own_fd_close(fd);
    return -1;
}

/* A file of huge pages can be sealed too, but faults when their pool runs dry. */
static bool is_safe_to_map(int fd, size_t size)
{
    const int seals = sys_fcntl(fd, F_GET_SEALS, 0);
    struct statfs file_system;
    struct stat status;

    return seals >= 0 && (seals & SIZE_SEALS) == SIZE_SEALS && sys_fstatfs(fd, &file_system) == 0 &&
           file_system.f_type == TMPFS_MAGIC && sys_fstat(fd, &status) == 0 &&
           (uint64_t)status.st_size >= size;
}

enum reason shm_region_map(struct shm_region *region, int fd, size_t size)
{
    if (!is_safe_to_map(fd, size))
        return REASON_PROTOCOL;

    void *const base = sys_map_sparse(size, MAP_SHARED, fd);

    if (!base)
        return REASON_RESOURCES;
    *region = (struct shm_region){.base = base, .size = size};
    if (sys_madvise(base, size, MADV_DONTFORK) == 0)
        return REASON_NONE;
    shm_region_unmap(region);
    return REASON_RESOURCES;
}

void shm_region_unmap(struct shm_region *region)
{
    if (region->base)
        sys_munmap(region->base, region->size);
    *region = (struct shm_region){0};
}
