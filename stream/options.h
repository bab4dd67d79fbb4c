/* Which socket options a link can live with. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* False for any option that might change what reads, writes or polls do, and for unknown ones. */
bool option_is_harmless(int level, int name, const void *value, socklen_t length);
