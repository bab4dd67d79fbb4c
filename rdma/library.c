#include "rdma/library.h"

#include "base/own_fd.h"
#include "base/sys.h"
#include "rdma/nodes.h"
#include "rdma/providers.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#define VERBS_NAME "libibverbs.so.1"
#define CM_NAME "librdmacm.so.1"

/* At or below this limit libibverbs writes a warning to the program's standard error. */
#define MEMLOCK_WARNING_LIMIT 32768

struct rdma_library rdma;

static bool loaded;
static bool shared;
static char fault[256];
static enum ibv_fork_status (*ask_about_fork)(void); /* older libraries lack it */

static void *find(void *library, const char *name, bool *complete)
{
    void *const symbol = dlsym(library, name);

    if (!symbol) {
        snprintf(fault, sizeof fault, "the RDMA libraries are too old to have %s", name);
        *complete = false;
    }
    return symbol;
}

static bool find_all(void *verbs, void *cm)
{
    bool complete = true;

#define X(name) rdma.name = (__typeof__(rdma.name))find(verbs, #name, &complete);
    VERBS_CALLS(X)
#undef X
#define X(name) rdma.name = (__typeof__(rdma.name))find(cm, #name, &complete);
    CM_CALLS(X)
#undef X
    return complete;
}

static void *open_library(const char *name)
{
    void *const library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);

    if (!library)
        snprintf(fault, sizeof fault, "%s", dlerror());
    return library;
}

static int is_cm_library(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    return strstr(object->dlpi_name, CM_NAME) != NULL;
}

static bool open_libraries(void)
{
    static bool tried;

    if (tried)
        return loaded;
    tried = true;
    shared = dl_iterate_phdr(is_cm_library, NULL) != 0;

    void *const verbs = open_library(VERBS_NAME);
    void *const cm = verbs ? open_library(CM_NAME) : NULL;

    if (!cm || !find_all(verbs, cm))
        return false;
    ask_about_fork = (__typeof__(ask_about_fork))dlsym(verbs, "ibv_is_fork_initialized");
    loaded = providers_prepare((void *)rdma.ibv_open_device);
    if (!loaded)
        snprintf(fault, sizeof fault, "libibverbs has no drivers: ibverbs-providers is missing");
    return loaded;
}

static bool would_warn_of_memlock(void)
{
    struct rlimit limit;

    return sys_geteuid() != 0 && sys_getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
           limit.rlim_cur <= MEMLOCK_WARNING_LIMIT;
}

enum reason library_load(void)
{
    if (!open_libraries())
        return REASON_NO_LIBRARY;
    if (would_warn_of_memlock()) {
        snprintf(fault, sizeof fault, "the limit on locked memory is 32 KiB or less");
        return REASON_MEMLOCK;
    }
    return REASON_NONE;
}

const char *library_fault(void)
{
    return fault;
}

bool library_is_shared(void)
{
    return shared;
}

bool library_pins_survive_fork(void)
{
    struct utsname system;

    if (sys_uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0)
        return true;
    return ask_about_fork && ask_about_fork() == IBV_FORK_UNNEEDED;
}

bool library_hides_pins_from_children(void)
{
    return getenv("RDMAV_FORK_SAFE") || getenv("IBV_FORK_SAFE");
}

struct ibv_context *library_open_device(struct ibv_device *device)
{
    errno = nodes_error(device->dev_name);
    return errno == 0 ? rdma.ibv_open_device(device) : NULL;
}

bool library_bars_address(const struct rdma_event_channel *channel, const union endpoint *local)
{
    __be64 guid;
    struct ibv_device **const devices =
        nodes_find_device(channel->fd, local, &guid) ? rdma.ibv_get_device_list(NULL) : NULL;
    bool barred = false;

    if (!devices)
        return false;
    for (struct ibv_device **device = devices; *device && !barred; device++)
        barred = rdma.ibv_get_device_guid(*device) == guid && nodes_error((*device)->dev_name) != 0;
    rdma.ibv_free_device_list(devices);
    return barred;
}

bool library_move_fd(int *fd)
{
    const int low = *fd;

    if (low < 0 || own_fd_is(low))
        return true;

    /* The library's number must stay good if there is no room. */
    const int high = own_fd_adopt(sys_fcntl(low, F_DUPFD_CLOEXEC, 0));

    if (high < 0)
        return false;
    *fd = high;
    sys_close(low);
    return true;
}

bool library_move_event_fd(int *fd)
{
    return library_move_fd(fd) && sys_fcntl(*fd, F_SETFL, O_NONBLOCK) == 0;
}
