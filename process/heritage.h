/* The connections that a program finds open at its start. */
#pragma once

/* Tracks them, among the descriptors that select() could name. */
void heritage_adopt(void);
