/* Which socket options a channel can live with. */
#pragma once

#include "stats/detail.h"

#include <stdbool.h>
#include <sys/socket.h>

/* False for any option that might change what reads, writes or polls do, and for unknown ones. */
bool options_is_always_harmless(int level, int name);

/* A harmless one that may put the socket's packets under IPsec, or into a tunnel. */
bool options_reroutes(int level, int name);

/* For one of the others, once it has been set. */
bool options_has_effect(int fd, int level, int name);

/* For a socket from another program, as far as the kernel shows what that has set. */
enum detail options_find_harm(int fd);

/* Whether the socket must be plain TCP even before the option is set. */
bool options_would_spoil_replay(int fd, int level, int name);
