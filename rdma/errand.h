/* A call that can block, made on a thread of its own for the service thread. */
#pragma once

#include "event/service.h"

struct errand {
    struct task task;
    int (*work)(struct errand *errand);
    bool returned;
    int result;
};

/* `run` is the task's, which is woken when `work` returns. False if no thread can be had. */
bool errand_start(struct errand *errand, int (*work)(struct errand *errand),
                  void (*run)(struct task *task));

/* Once this is true, `result` is set, and the task may be retired and the errand freed. */
bool errand_has_returned(const struct errand *errand);

void errand_after_fork(void);
