#include "base/self.h"

#include "base/compiler.h"

#include <unistd.h>

OFTEN_DATA _Atomic bool self_was_lent;

static pid_t owner;

void self_lend(void)
{
    self_was_lent = true;
}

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
