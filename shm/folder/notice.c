#include "shm/folder/notice.h"

#include "base/lock.h"
#include "base/os/own_fd.h"
#include "base/random.h"
#include "base/sys.h"
#include "config/config.h"

#include <string.h>

/* From the top of an offset: 38 bits for the client, one for the role, and the random number. */
#define ROLE (UINT64_C(1) << 23)
#define CLIENT_MASK ((UINT64_C(1) << 62) - 2 * ROLE)

static struct {
    struct lock lock;
    uint32_t generation;
    _Atomic size_t notices;
    int holder;
    int viewer; /* apart, since the kernel does not show a description its own locks */
} folder = {.generation = 1, .holder = -1, .viewer = -1};

bool shm_folder_exists(void)
{
    struct stat status;

    return settings.meet_dir && sys_stat(settings.meet_dir, &status) == 0;
}

bool shm_notices_are_up(void)
{
    return folder.notices > 0;
}

static void close_folder(void)
{
    own_fd_close(folder.holder);
    own_fd_close(folder.viewer);
    folder.holder = folder.viewer = -1;
    folder.notices = 0;
}

static bool open_folder(void)
{
    folder.holder = own_fd_adopt(sys_open(settings.meet_dir, O_RDONLY | O_DIRECTORY, 0));
    if (folder.holder >= 0)
        folder.viewer = own_fd_adopt(
            (int)sys_call(SYS_openat, folder.holder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    return folder.viewer >= 0;
}

static bool set_lock(short type, uint64_t place)
{
    const struct flock lock = {.l_type = type, .l_start = (off_t)place, .l_len = 1};

    return sys_call(SYS_fcntl, folder.holder, F_OFD_SETLK, &lock) == 0;
}

/* Places are even, since the kernel joins locks that touch. */
static bool draw_place(uint64_t *place, const union endpoint *client, bool is_client)
{
    char text[ENDPOINT_TEXT_SIZE];
    uint64_t random = 0;

    endpoint_format(client, text);
    if (!random_fill(&random, sizeof random))
        return false;
    *place = (keyed_hash(0, 0, text, strlen(text)) & CLIENT_MASK) | (is_client ? ROLE : 0) |
             (random & (ROLE - 2));
    return true;
}

static bool post(struct shm_notice *notice, const union endpoint *client, bool is_client)
{
    if (!draw_place(&notice->place, client, is_client) || (folder.notices == 0 && !open_folder()) ||
        !set_lock(F_RDLCK, notice->place))
        return false;
    notice->generation = folder.generation;
    folder.notices++;
    return true;
}

bool shm_notice_post(struct shm_notice *notice, const union endpoint *client, bool is_client)
{
    lock_take(&folder.lock);

    const bool is_up = notice->generation == folder.generation || post(notice, client, is_client);

    if (folder.notices == 0)
        close_folder();
    lock_release(&folder.lock);
    return is_up;
}

void shm_notice_withdraw(struct shm_notice *notice)
{
    if (notice->generation == 0)
        return;
    lock_take(&folder.lock);
    if (notice->generation == folder.generation) {
        set_lock(F_UNLCK, notice->place);
        if (--folder.notices == 0)
            close_folder();
    }
    lock_release(&folder.lock);
    *notice = (struct shm_notice){.shunned = notice->shunned};
}

/* Any one lock from `from` up to `to`. A failure counts as a lock on everything. */
static struct flock find_lock(uint64_t from, uint64_t to)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)from, .l_len = (off_t)(to - from)};

    if (from == to)
        return (struct flock){.l_type = F_UNLCK};
    if (sys_call(SYS_fcntl, folder.viewer, F_OFD_GETLK, &lock) != 0)
        return (struct flock){.l_type = F_RDLCK};
    return lock;
}

static bool is_taken(uint64_t from, uint64_t to)
{
    return find_lock(from, to).l_type != F_UNLCK;
}

static bool has_rival(uint64_t place)
{
    const uint64_t first = place & ~(ROLE - 1);

    return is_taken(first, place) || is_taken(place + 1, first + ROLE);
}

static enum shm_company look(const struct shm_notice *notice, uint64_t *other)
{
    const uint64_t first = (notice->place ^ ROLE) & ~(ROLE - 1);
    const struct flock found = find_lock(first, first + ROLE);

    *other = (uint64_t)found.l_start;
    if (has_rival(notice->place))
        return SHM_CONTESTED;
    if (found.l_type == F_UNLCK)
        return SHM_ALONE;
    return found.l_len != 1 || *other == notice->shunned || has_rival(*other) ? SHM_CONTESTED
                                                                              : SHM_PAIRED;
}

enum shm_company shm_notice_look(struct shm_notice *notice, uint64_t *other)
{
    lock_take(&folder.lock);

    const enum shm_company company =
        notice->generation == folder.generation ? look(notice, other) : SHM_CONTESTED;

    lock_release(&folder.lock);
    notice->has_company |= company != SHM_ALONE;
    return company;
}

bool shm_notice_is_at(uint64_t place)
{
    return is_taken(place, place + 1);
}

int shm_notices_folder(void)
{
    return folder.viewer;
}

void shm_notices_rest(void)
{
    lock_take(&folder.lock);
    close_folder();
    folder.generation++;
    lock_release(&folder.lock);
}

void shm_notices_after_fork(void)
{
    folder.lock = (struct lock){0};
    shm_notices_rest();
}
