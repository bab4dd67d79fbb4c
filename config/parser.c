#include "config/parser.h"

#include <dlfcn.h>
#include <stdbool.h>

/*
 * libconfig calls its own config_read() and strbuf_append() through the global scope, where a
 * program's functions of those names would win. RTLD_DEEPBIND would mend that, but then a program
 * with its own malloc has strdup()'s memory freed by libc's. A new namespace has neither fault.
 */
const struct parser *parser_load(const char **cause)
{
    static struct parser parser;
    static void *library;
    bool whole = true;

    if (!library)
        library = dlmopen(LM_ID_NEWLM, PARSER_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        *cause = dlerror();
        return NULL;
    }
#define X(name)                                                             \
    parser.name = (__typeof__(parser.name))dlsym(library, "config_" #name); \
    whole &= parser.name != NULL;
    PARSER_CALLS(X)
#undef X
    *cause = PARSER_LIBRARY " lacks a function";
    return whole ? &parser : NULL;
}
