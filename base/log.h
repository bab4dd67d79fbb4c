/* The log, which is silent unless the user asked for it. Nothing here changes errno. */
#pragma once

#include <stddef.h>

/* Notes which files standard output and error are now. Nothing is written to others in their place.
 */
void log_remember_outputs(void);

/* `destination` is "stderr", "syslog", an absolute path, or NULL for silence. It is not copied. */
void log_open(const char *destination);

/* Writes "shunt[PID]: ...\n" to the log. Not for a data path. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Writes "shunt: ...\n" to standard error, asked or not. Only for a bad configuration. */
void log_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Appends to a file that is open only meanwhile, so the text cannot land in a reused descriptor. */
void log_append(const char *path, const char *text, size_t length);
