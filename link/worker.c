#include "link/worker.h"

__thread bool worker_may_need_core;
