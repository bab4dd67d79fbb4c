/* Which socket options a link can live with. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* False for any option that might change what reads, writes or polls do, and for unknown ones. */
bool option_is_always_harmless(int level, int name);

/* A harmless one that may put the socket's packets under IPsec, or into a tunnel. */
bool option_reroutes(int level, int name);

/* For one of the others, once it has been set. */
bool option_has_effect(int fd, int level, int name);

/* Whether the socket must be plain TCP even before the option is set. */
bool option_would_spoil_replay(int fd, int level, int name);
