/* The tasks that wait for a time, in a pairing heap ordered by `due`. Private to the service. */
#pragma once

#include "event/task.h"

/* Both return the new root, which is the earliest task or NULL. */
struct task *timers_add(struct task *root, struct task *task);
struct task *timers_remove(struct task *root, struct task *task);
