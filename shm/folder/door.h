/*
 * The Unix socket in `meet_dir` at which a client waits, once it has seen the server's notice. It
 * is named after the client's own notice. On the service thread, while a notice is posted.
 *
 * Anybody may have put anything under any name, so no link is followed.
 */
#pragma once

#include "base/endpoint.h"

/*
 * Which file a door is. Both ends of a connection through it get the same from their kernel, and
 * no other file has it while that connection is open. So somebody in the middle cannot match it.
 */
struct shm_door_id {
    uint64_t inode;
    uint32_t device;
};

/* Makes `fd` listen, for all users. False with errno set. */
bool shm_door_open(int fd, int backlog, const union endpoint *client, uint64_t place,
                   struct shm_door_id *id);

/* Connects `fd`. */
bool shm_door_call(int fd, const union endpoint *client, uint64_t place, struct shm_door_id *id);

/* Before the notice is withdrawn. */
void shm_door_remove(const union endpoint *client, uint64_t place);
