/* The one place where the kernel tells whether an EPOLLONESHOT item has fired: /proc. */
#pragma once

#include <stdbool.h>

/* False also if it cannot be found out. The cost grows with the set. */
bool one_shot_is_spent(int set_fd, int fd);
