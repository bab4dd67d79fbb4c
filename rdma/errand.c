#include "rdma/errand.h"

#include "base/lock.h"

/* Keeps an errand alive until its thread has finished with it. */
static struct lock lock;

static void perform(void *argument)
{
    struct errand *const errand = argument;
    const int result = errand->work(errand);

    lock_take(&lock);
    errand->result = result;
    errand->returned = true;
    service_wake(&errand->task);
    lock_release(&lock);
}

bool errand_start(struct errand *errand, int (*work)(struct errand *errand),
                  void (*run)(struct task *task))
{
    *errand = (struct errand){.work = work};
    if (service_enrol(&errand->task, run) && threads_start(perform, errand))
        return true;
    service_retire(&errand->task);
    return false;
}

bool errand_has_returned(const struct errand *errand)
{
    lock_take(&lock);

    const bool returned = errand->returned;

    lock_release(&lock);
    return returned;
}

void errand_after_fork(void)
{
    lock = (struct lock){0};
}
