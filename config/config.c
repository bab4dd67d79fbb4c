#include "config/config.h"

#include "base/compiler.h"
#include "base/os/log.h"
#include "config/sources.h"
#include "config/startup.h"

#include <errno.h>
#include <pthread.h>

struct settings settings = SETTINGS_DEFAULTS;

static struct configuration in_force;

static void tell_first(const struct configuration *configuration, const char *problem)
{
    if (configuration->problems == 1)
        log_complain("%s; connections stay on TCP", problem);
}

void config_capture(void)
{
    startup_capture();
}

bool config_load(void)
{
    const int saved_errno = errno;
    int cancel_state;

    if (in_force.tell)
        return in_force.problems == 0;
    /* Reading a file is a cancellation point, and the program's socket() is not. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    configuration_init(&in_force, tell_first);
    sources_read(&in_force);
    settings = in_force.settings;
    log_open(settings.log, settings.report, settings.summary);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return in_force.problems == 0;
}

bool config_is_chosen(enum setting_id id)
{
    return in_force.origins[id].file != NULL;
}

bool config_has_rules(void)
{
    return in_force.rule_count > 0;
}

enum use config_use(enum role role, const union endpoint *server)
{
    if (in_force.problems)
        return USE_TCP;
    if (!config_has_rules())
        return USE_AUTO;

    const struct rule *rule =
        configuration_match(&in_force, TOPIC_USE, role, startup_program(), server);

    return rule ? rule->use : USE_AUTO;
}

int config_tos(enum role role, const union endpoint *server)
{
    const struct rule *rule =
        configuration_match(&in_force, TOPIC_TOS, role, startup_program(), server);

    if (rule)
        return rule->tos;
    return settings.rdma_tos == TOS_NONE ? -1 : (int)settings.rdma_tos;
}
