/* What the programs do, and what befalls them. Each is a move, and false if it cannot be made. */
#pragma once

#include "tests/model/world.h"

bool program_write(struct world *world, int side);
bool program_advertise(struct world *world, int side);
bool program_lend(struct world *world, int side);
bool program_write_to_offer(struct world *world, int side);
bool program_write_hidden(struct world *world, int side);
bool program_read(struct world *world, int side);
bool program_offer(struct world *world, int side);
bool program_decline(struct world *world, int side);
bool program_read_hidden(struct world *world, int side);
bool program_go_back(struct world *world, int side);
bool program_shut_write(struct world *world, int side);
bool program_shut_both(struct world *world, int side);
bool program_close(struct world *world, int side);
bool program_begin_exit(struct world *world, int side);
bool program_abort(struct world *world, int side);
bool program_exit(struct world *world, int side);
bool program_escape(struct world *world, int side);
bool program_exec(struct world *world, int side);
bool program_change_user(struct world *world, int side);
bool program_die(struct world *world, int side);

/* Ends an escape, a change of user, a close or an exit, once the stream allows it. */
bool program_go_on(struct world *world, int side);
