#include "rdma/library.h"

#include "base/os/own_fd.h"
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

/* What a forked child gets of a page that is pinned. */
static enum {
    PINS_COPIED,
    PINS_HIDDEN, /* nothing, since libibverbs marks each with MADV_DONTFORK */
    PINS_SHARED, /* the page itself, until the parent writes to it and so parts from the card */
} pins;

/* As ibv_is_fork_initialized() answers, from rdma-core 35 on. */
enum {
    FORK_DISABLED,
    FORK_ENABLED,
    FORK_UNNEEDED
};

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

static int has_name(struct dl_phdr_info *object, size_t size, void *name)
{
    (void)size;
    return strstr(object->dlpi_name, name) != NULL;
}

static bool is_loaded(const char *name)
{
    return dl_iterate_phdr(has_name, (void *)name) != 0;
}

static bool environment_hides_pins(void)
{
    return getenv("RDMAV_FORK_SAFE") || getenv("IBV_FORK_SAFE");
}

/* Hiding would apply to a program's own registrations too, so that is left to such a program. */
static void prepare_for_forks(void *verbs, bool program_uses_verbs)
{
    int (*const ask)(void) = (int (*)(void))dlsym(verbs, "ibv_is_fork_initialized");
    int (*const hide)(void) = (int (*)(void))dlsym(verbs, "ibv_fork_init");
    const int status = ask ? ask() : FORK_DISABLED;
    struct utsname system;

    if (status == FORK_ENABLED)
        pins = PINS_HIDDEN;
    else if (status == FORK_UNNEEDED ||
             (sys_uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0))
        pins = PINS_COPIED;
    else if (hide && (!program_uses_verbs || environment_hides_pins()))
        pins = hide() == 0 ? PINS_HIDDEN : PINS_SHARED;
    else
        pins = PINS_SHARED;
}

static __typeof__(&ibv_reg_mr) old_register;

static struct ibv_mr *register_in_order(struct ibv_pd *pd, void *base, size_t length, int access)
{
    return old_register(pd, base, length, access & ~IBV_ACCESS_RELAXED_ORDERING);
}

/* Linux before 5.6 refuses the flag, and libibverbs before 33 passes it on regardless. */
static void guard_relaxed_ordering(void)
{
    if (pins == PINS_COPIED)
        return;
    old_register = rdma.ibv_reg_mr;
    rdma.ibv_reg_mr = register_in_order;
}

static bool open_libraries(void)
{
    static bool tried;

    if (tried)
        return loaded;
    tried = true;
    shared = is_loaded(CM_NAME);

    const bool program_uses_verbs = is_loaded(VERBS_NAME);
    void *const verbs = open_library(VERBS_NAME);
    void *const cm = verbs ? open_library(CM_NAME) : NULL;

    if (!cm || !find_all(verbs, cm))
        return false;
    prepare_for_forks(verbs, program_uses_verbs);
    guard_relaxed_ordering();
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
    return pins != PINS_SHARED;
}

/* Before version 51 the variables take effect even where the answer is FORK_UNNEEDED. */
bool library_hides_pins_from_children(void)
{
    return pins != PINS_COPIED || environment_hides_pins();
}

/* libibverbs would take the parent's ranges for hidden still, whatever is mapped there next. */
void library_after_fork_with_pins(void)
{
    if (pins == PINS_HIDDEN)
        pins = PINS_SHARED;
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
