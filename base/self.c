#include "base/self.h"

#include <unistd.h>

static pid_t owner;

void self_adopt(void)
{
    owner = getpid();
}

pid_t self_pid(void)
{
    return owner;
}

bool self_is_borrowed(void)
{
    return owner != 0 && getpid() != owner;
}
