/* The memory that the runner shares with every process of one case. It holds no pointers. */
#pragma once

#include "tests/conformance/harness/actors.h"

#define STAGE_ENDS 32768
#define STAGE_ACTORS 256
#define STAGE_MARKS 8

struct mark {
    _Atomic intptr_t file; /* relative to mark(), since exec moves the strings */
    _Atomic int line;
    _Atomic pid_t thread;
};

struct stage {
    struct options options;
    unsigned case_index;
    pid_t group;
    bool swaps_roles;
    _Atomic bool failed;
    _Atomic bool passed;
    char trying[128];
    _Atomic unsigned mark_count;
    struct mark marks[STAGE_MARKS];
    _Atomic unsigned actor_count;
    struct actor actors[STAGE_ACTORS];
    _Atomic unsigned end_count;
    struct end ends[STAGE_ENDS];
};

extern struct stage *stage;
extern int stage_fd;

/* The path of this program, for exec. */
const char *own_path(void);

struct stage *stage_map(int fd);

/* Makes this process a part of the case that `fd` holds. */
void stage_enter(int fd);
