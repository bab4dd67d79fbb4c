/* libconfig, loaded on need where it and the program cannot see each other. */
#pragma once

#include <libconfig.h>

#if LIBCONFIG_VER_MINOR >= 8
#define PARSER_LIBRARY "libconfig.so.15"
#elif LIBCONFIG_VER_MINOR == 7
#define PARSER_LIBRARY "libconfig.so.11"
#else
#define PARSER_LIBRARY "libconfig.so.9"
#endif

/* clang-format off */
#define PARSER_CALLS(X) \
    X(init) X(read_string) X(destroy) X(setting_length) X(setting_get_elem) X(setting_get_string)
/* clang-format on */

struct parser {
#define X(name) __typeof__(config_##name) *(name);
    PARSER_CALLS(X)
#undef X
};

/* NULL, with the loader's words in `*cause`, if libconfig cannot be loaded. */
const struct parser *parser_load(const char **cause);
