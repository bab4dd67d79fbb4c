/*
 * SOAK_CUT is a shell command that breaks every RDMA channel and spares TCP on $PORT; SOAK_MEND
 * makes new channels possible again.
 */
#pragma once

#include "tests/conformance/harness/actors.h"

/* Spares that actor's connection. Returns a child that exits once the cut is made. */
pid_t begin_cut(struct actor *spared);
void mend(void);
