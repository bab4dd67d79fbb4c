#include "shm/folder/door.h"

#include "base/clock.h"
#include "base/os/own_fd.h"
#include "base/sys.h"
#include "shm/folder/notice.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define MARK ".shunt-"
#define NAME_SIZE (ENDPOINT_TEXT_SIZE + sizeof MARK + 16)

/* A folder that somebody has filled must not hold the service thread. */
#define MOST_READS_PER_SWEEP 16
#define SWEEP_TIME SECOND

static const char *name_of(const union endpoint *client, uint64_t place, char name[NAME_SIZE])
{
    char text[ENDPOINT_TEXT_SIZE];

    snprintf(name, NAME_SIZE, "%s" MARK "%016" PRIx64, endpoint_format(client, text), place);
    return name;
}

/* Sockets have no calls that take a descriptor for a path. This also fits any folder's length. */
static struct sockaddr_un address_of(int fd, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d%s%.70s", fd,
             *name ? "/" : "", name);
    return address;
}

static void remove_name(const char *name)
{
    const int saved_errno = errno;

    sys_call(SYS_unlinkat, shm_notices_folder(), name, 0);
    errno = saved_errno;
}

static bool is_abandoned(const struct dirent64 *entry)
{
    const char *const mark = strstr(entry->d_name, MARK);

    return mark && (entry->d_type == DT_SOCK || entry->d_type == DT_UNKNOWN) &&
           !shm_notice_is_at(strtoull(mark + strlen(MARK), NULL, 16));
}

/* Removes the doors of processes that were killed. */
static void sweep(void)
{
    static uint64_t due;
    _Alignas(struct dirent64) char entries[4096];
    const int folder = shm_notices_folder();
    ssize_t length;

    if (clock_now() < due)
        return;
    due = clock_now() + SWEEP_TIME;
    sys_lseek(folder, 0, SEEK_SET);
    for (int reads = 0; reads < MOST_READS_PER_SWEEP &&
                        (length = sys_getdents64(folder, entries, sizeof entries)) > 0;
         reads++) {
        for (ssize_t at = 0; at < length;) {
            const struct dirent64 *const entry = (const void *)(entries + at);

            if (is_abandoned(entry))
                remove_name(entry->d_name);
            at += entry->d_reclen;
        }
    }
}

/* Returns an O_PATH descriptor of the door to which it has connected `fd`, or -1. */
static int knock(int fd, const char *name, struct shm_door_id *id)
{
    const int door = own_fd_adopt(
        (int)sys_call(SYS_openat, shm_notices_folder(), name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    const struct sockaddr_un address = address_of(door, "");
    struct stat status;

    if (door < 0 || sys_fstat(door, &status) != 0 || !S_ISSOCK(status.st_mode) ||
        status.st_nlink != 1 ||
        sys_connect(fd, (const struct sockaddr *)&address, sizeof address) != 0) {
        own_fd_close(door);
        return -1;
    }
    *id = (struct shm_door_id){status.st_ino, (uint32_t)status.st_dev};
    return door;
}

bool shm_door_call(int fd, const union endpoint *client, uint64_t place, struct shm_door_id *id)
{
    char name[NAME_SIZE];
    const int door = knock(fd, name_of(client, place, name), id);

    own_fd_close(door);
    return door >= 0;
}

static bool leads_here(int fd)
{
    struct ucred listener;
    socklen_t length = sizeof listener;

    return sys_getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &listener, &length) == 0 &&
           listener.pid == sys_getpid();
}

/* bind() applies the umask. Only a call can tell that the name is still that of this socket. */
static bool open_to_all(const char *name, struct shm_door_id *id)
{
    const int probe =
        own_fd_adopt(sys_socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const int door = probe >= 0 ? knock(probe, name, id) : -1;
    const struct sockaddr_un address = address_of(door, "");
    const bool is_open = door >= 0 && leads_here(probe) &&
                         sys_call(SYS_fchmodat, AT_FDCWD, address.sun_path, 0666) == 0;

    own_fd_close(door);
    own_fd_close(probe);
    return is_open;
}

bool shm_door_open(int fd, int backlog, const union endpoint *client, uint64_t place,
                   struct shm_door_id *id)
{
    char name[NAME_SIZE];
    const struct sockaddr_un address =
        address_of(shm_notices_folder(), name_of(client, place, name));

    sweep();
    if (sys_bind(fd, (const struct sockaddr *)&address, sizeof address) != 0)
        return false;
    if (sys_listen(fd, backlog) == 0 && open_to_all(name, id))
        return true;
    remove_name(name);
    return false;
}

void shm_door_remove(const union endpoint *client, uint64_t place)
{
    char name[NAME_SIZE];

    remove_name(name_of(client, place, name));
}
