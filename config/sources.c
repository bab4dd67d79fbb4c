#include "config/sources.h"

#include "base/sys.h"
#include "config/assign.h"
#include "config/libsdp_conf.h"
#include "config/shunt_conf.h"
#include "config/startup.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

/* An empty variable counts as unset. */
static const char *value_of(const char *name)
{
    const char *value = startup_variable(name);

    return value && word_of(value).length ? value : NULL;
}

static bool default_file_exists(void)
{
    struct stat status;

    return sys_stat(DEFAULT_CONFIG_FILE, &status) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

/* A variable overrides the file, so libsdp's rules take the place of the file's. */
static void read_libsdp(struct configuration *configuration)
{
    const char *simple = startup_variable("SIMPLE_LIBSDP") ? "SIMPLE_LIBSDP" : "ALWAYS_USE_SDP";
    const struct rule only_sdp = {.place = {simple, 0}, .use = USE_RDMA, .roles = ANY_ROLE};
    const char *name = value_of("LIBSDP_CONFIG_FILE");
    struct text_file file;

    if (startup_variable(simple)) {
        configuration->rule_count = 0;
        configuration_add_rule(configuration, &only_sdp);
    } else if (name && text_file_read(configuration, name, (struct place){0}, &file)) {
        configuration->rule_count = 0;
        libsdp_conf_parse(configuration, &file);
        free(file.text);
    }
}

void sources_read(struct configuration *configuration)
{
    const char *name = value_of("SHUNT_CONFIG");

    if (startup_overflowed())
        configuration_problem(configuration, (struct place){"environment", 0},
                              "a SHUNT_ variable is too long");
    if (name || default_file_exists())
        shunt_conf_read(configuration, name ? name : DEFAULT_CONFIG_FILE);
    read_libsdp(configuration);
    configuration->settings.summary = value_of(SUMMARY_VARIABLE);
    for (enum setting_id id = 0; id < SETTING_COUNT; id++) {
        const char *variable = setting_table[id].variable;
        const char *value = value_of(variable);

        if (value)
            assign_setting(configuration, id, word_of(value), (struct place){variable, 0});
    }
}
