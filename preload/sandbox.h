/* Guards for the calls that change what a process may do. */
#pragma once

#include "stream/process.h"

/* As a lone id this changes nothing. setreuid() and its kin renew the credentials even for it. */
#define NO_ID (~0U)

/* RDMA descriptors stop working under new credentials, and some calls refuse a second thread. */
#define SUSPENDED(call)                           \
    __extension__({                               \
        const bool suspended_ = stream_suspend(); \
        const __auto_type result_ = (call);       \
        if (suspended_)                           \
            stream_resume();                      \
        result_;                                  \
    })

/* Before a seccomp filter is installed. */
void sandbox_enter(void);
