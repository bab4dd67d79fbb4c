/* Amounts and names as the commands print them. */
#pragma once

#include "base/record.h"

#include <stddef.h>

#define AMOUNT_SIZE 16
#define PATHS_TEXT_SIZE (PATH_COUNT * (sizeof "bcopy:," + AMOUNT_SIZE))

/* Writes "512", "1.5K" or "120M", in powers of 1024, and returns `text`. */
const char *words_amount(uint64_t bytes, char text[AMOUNT_SIZE]);

/* Writes "tcp:1.5K,shm:120M", or "0", and returns `text`. */
const char *words_paths(const uint64_t bytes[PATH_COUNT], char text[PATHS_TEXT_SIZE]);

/* The room that words_harmless() needs for `length` bytes. */
#define HARMLESS_SIZE(length) (4 * (length) + 1)

/*
 * Copies up to `length` bytes of a name that someone else chose. Blanks, quotes, markup and all
 * that is not printable ASCII become \xNN.
 */
void words_harmless(const char *name, size_t length, char *text);
