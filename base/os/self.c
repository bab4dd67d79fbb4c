#include "base/os/self.h"

#include "base/compiler.h"
#include "base/sys.h"

#include <unistd.h>

_Atomic bool self_was_lent;

static pid_t owner;

void self_lend(void)
{
    self_was_lent = true;
}

void self_adopt(void)
{
    owner = sys_getpid();
}

pid_t self_pid(void)
{
    return owner;
}

bool self_is_borrowed(void)
{
    return owner != 0 && sys_getpid() != owner;
}
