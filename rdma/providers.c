/*
 * If a device has no provider yet, libibverbs loads every one that is installed, which is most of
 * the time that a first handshake takes. Devices are usually named after their providers, so those
 * are loaded here. A wrong guess only leaves libibverbs to do as it would have done.
 */
#include "rdma/providers.h"

#include "base/sys.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define DEVICES "/sys/class/infiniband"
#define PROVIDER_LIST "/etc/libibverbs.d"

static bool starts_with(const char *text, const char *start, size_t length)
{
    return strncmp(text, start, length) == 0;
}

/* Writes the devices' names, each after a slash, as many as fit. False if there is none. */
static bool list_devices(char *names, size_t size)
{
    DIR *const folder = opendir(DEVICES);
    size_t length = 0;

    if (!folder)
        return false;
    for (const struct dirent *device; length < size && (device = readdir(folder));) {
        if (device->d_name[0] != '.')
            length += (size_t)snprintf(names + length, size - length, "/%s", device->d_name);
    }
    closedir(folder);
    return length > 0;
}

/* The file libmlx5-rdmav34.so suits the device mlx5_0. */
static bool suits_a_device(const char *file, const char *devices)
{
    const char *const end = strstr(file, "-rdmav");
    const char *const name = file + strlen("lib");

    if (!starts_with(file, "lib", strlen("lib")) || !end || end <= name)
        return false;
    for (const char *slash = devices; slash; slash = strchr(slash + 1, '/')) {
        if (starts_with(slash + 1, name, (size_t)(end - name)))
            return true;
    }
    return false;
}

static void load_suitable(const char *library, const char *devices)
{
    const char *const slash = strrchr(library, '/');
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%.*s/libibverbs/",
                                slash ? (int)(slash - library) : 0, library);
    DIR *const folder = slash && length < PATH_MAX - NAME_MAX ? opendir(path) : NULL;

    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));) {
        if (suits_a_device(file->d_name, devices)) {
            memcpy(path + length, file->d_name, strlen(file->d_name) + 1);
            dlopen(path, RTLD_NOW | RTLD_LOCAL);
        }
    }
    closedir(folder);
}

/* Other builds keep their list of providers elsewhere. */
static bool is_the_systems(const char *library)
{
    return starts_with(library, "/lib", strlen("/lib")) ||
           starts_with(library, "/usr/lib", strlen("/usr/lib"));
}

bool providers_prepare(void *symbol)
{
    Dl_info library;
    char devices[1024];

    if (!dladdr(symbol, &library) || !list_devices(devices, sizeof devices))
        return true;
    load_suitable(library.dli_fname, devices);
    return !is_the_systems(library.dli_fname) ||
           sys_call(SYS_faccessat, AT_FDCWD, PROVIDER_LIST, F_OK) == 0;
}
