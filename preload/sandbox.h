/* Guards for the calls that change what a process may do. */
#pragma once

#include "socket/call/start.h"

/* As a lone id this changes nothing. setreuid() and its kin renew the credentials even for it. */
#define NO_ID (~0U)

/* RDMA descriptors stop working under new credentials, and some calls refuse a second thread. */
#define SUSPENDED_FOR(detail, call)                      \
    __extension__({                                      \
        const bool suspended_ = process_suspend(detail); \
        const __auto_type result_ = (call);              \
        if (suspended_)                                  \
            process_resume();                            \
        result_;                                         \
    })
#define SUSPENDED(call) SUSPENDED_FOR(DETAIL_CREDENTIALS, call)

/* Before a seccomp filter is installed. */
void sandbox_enter(void);
