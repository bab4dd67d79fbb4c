/* Running a program so that whoever started this one cannot tell that it stands between. */
#pragma once

/* Replaces this process, or exits as a shell does: 127 if there is no such program, else 126. */
_Noreturn void child_exec(char **argv);

/* Runs the program, passes signals on to it, and returns its wait status. They stay blocked. */
int child_run(char **argv);

/* Ends this process as the one with that wait status ended. */
_Noreturn void child_exit_alike(int status);
