#include "rdma/nodes.h"

#include "base/sys.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <rdma/rdma_user_cm.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FOLDER "/dev/infiniband"
#define DEVICE_PREFIX "uverbs"
#define LOADED_CM "/sys/class/misc/rdma_cm"

static int try_opening(const char *name)
{
    char path[sizeof FOLDER + NAME_MAX + 1];

    snprintf(path, sizeof path, FOLDER "/%s", name);

    const int fd = sys_open(path, O_RDWR, 0);

    if (fd < 0)
        return errno;
    sys_close(fd);
    return 0;
}

int nodes_error(const char *name)
{
    const int error = name[0] != '\0' ? try_opening(name) : 0;

    return error == ENOENT ? 0 : error;
}

/* If the module is not loaded yet, librdmacm has the kernel load it and make the node. */
static int cm_error(void)
{
    const int error = try_opening("rdma_cm");

    return error == ENOENT && sys_call(SYS_faccessat, AT_FDCWD, LOADED_CM, F_OK) != 0 ? 0 : error;
}

/* The libraries overlook a device that has no node, and give up at once if that leaves none. */
struct nodes_survey nodes_survey(void)
{
    struct nodes_survey survey = {0};
    DIR *const folder = opendir(FOLDER);
    bool has_device = false;

    if (!folder)
        return survey;
    for (const struct dirent *node; !survey.some_device_is_barred && (node = readdir(folder));) {
        if (strncmp(node->d_name, DEVICE_PREFIX, strlen(DEVICE_PREFIX)) == 0) {
            has_device = true;
            survey.some_device_is_barred = nodes_error(node->d_name) != 0;
        }
    }
    closedir(folder);
    survey.cm_error = has_device ? cm_error() : 0;
    return survey;
}

static bool command(int cm, uint32_t code, const void *body, uint16_t size, uint16_t answer_size)
{
    struct {
        struct rdma_ucm_cmd_hdr header;
        char body[sizeof(struct rdma_ucm_bind_ip)];
    } message = {.header = {.cmd = code, .in = size, .out = answer_size}};

    memcpy(message.body, body, size);
    return sys_write(cm, &message, sizeof message.header + size) > 0;
}

bool nodes_find_device(int cm, const union endpoint *local, __be64 *guid)
{
    struct rdma_ucm_create_id_resp made = {0};
    struct rdma_ucm_query_route_resp route = {0};
    struct rdma_ucm_destroy_id_resp ended;
    const struct rdma_ucm_create_id create = {.response = (uintptr_t)&made, .ps = RDMA_PS_TCP};

    if (!command(cm, RDMA_USER_CM_CMD_CREATE_ID, &create, sizeof create, sizeof made))
        return false;

    struct rdma_ucm_bind_ip bind = {.addr = local->v6, .id = made.id};
    const struct rdma_ucm_query query = {.response = (uintptr_t)&route, .id = made.id};
    const struct rdma_ucm_destroy_id destroy = {.response = (uintptr_t)&ended, .id = made.id};

    bind.addr.sin6_port = 0; /* the port lies at the same place in both families */

    const bool found =
        command(cm, RDMA_USER_CM_CMD_BIND_IP, &bind, sizeof bind, 0) &&
        command(cm, RDMA_USER_CM_CMD_QUERY_ROUTE, &query, sizeof query, sizeof route);

    command(cm, RDMA_USER_CM_CMD_DESTROY_ID, &destroy, sizeof destroy, sizeof ended);
    *guid = route.node_guid;
    return found;
}
