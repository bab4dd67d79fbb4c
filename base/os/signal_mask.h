/* Sets of signals as the kernel holds them: a bit for each. */
#pragma once

#include "base/sys.h"

#include <signal.h>
#include <stdint.h>

#define ALL_SIGNALS (~UINT64_C(0))

static inline uint64_t signal_bit(int number)
{
    return UINT64_C(1) << (number - 1);
}

static inline void signal_mask_change(int how, uint64_t signals)
{
    sys_call(SYS_rt_sigprocmask, how, &signals, NULL, sizeof signals);
}
