#include "cli/preload.h"

#include "base/compiler.h"
#include "cli/command.h"
#include "config/word.h"

#include <err.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *preload_find(void)
{
    static const char *const places[] = {".", "../lib", "../lib64"};
    static char path[PATH_MAX];
    char self[PATH_MAX];
    bool found = false;

    if (!realpath("/proc/self/exe", self))
        return NULL;

    const char *const directory = dirname(self);

    for (size_t i = 0; !found && i < COUNT_OF(places); i++) {
        char *candidate = format_text("%s/%s/" LIBRARY, directory, places[i]);

        found = realpath(candidate, path) && access(path, R_OK) == 0;
        free(candidate);
    }
    return found ? path : NULL;
}

static bool is_preloaded(void)
{
    const char *const list = getenv("LD_PRELOAD");
    struct word rest = word_of(list ? list : "");
    struct word entry;

    while (word_next(&rest, ": ", &entry)) {
        const char *const slash = memrchr(entry.start, '/', entry.length);

        if (word_is(slash ? word_between(slash + 1, entry.start + entry.length) : entry, LIBRARY))
            return true;
    }
    return false;
}

static bool append(const char *variable, const char *item, size_t length)
{
    const char *const old = getenv(variable);
    char *value =
        format_text("%s%s%.*s", old ? old : "", old && *old ? ":" : "", (int)length, item);
    const bool done = setenv(variable, value, 1) == 0;

    if (!done)
        warn("cannot set %s", variable);
    free(value);
    return done;
}

bool preload_add(void)
{
    if (is_preloaded())
        return true;

    const char *const path = preload_find();

    if (!path) {
        warnx("cannot find " LIBRARY " beside this program or in ../lib or ../lib64");
        return false;
    }
    if (strpbrk(path, ":;$")) {
        warnx("the loader cannot take a path with ':', ';' or '$' in it: %s", path);
        return false;
    }
    if (!strchr(path, ' '))
        return append("LD_PRELOAD", path, strlen(path));
    /* A space ends an entry of LD_PRELOAD, but not one of LD_LIBRARY_PATH. */
    return append("LD_LIBRARY_PATH", path, (size_t)(strrchr(path, '/') - path)) &&
           append("LD_PRELOAD", LIBRARY, strlen(LIBRARY));
}
