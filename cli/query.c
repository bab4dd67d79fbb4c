#include "cli/query.h"

#include "cli/conf_print.h"

#include <stdio.h>
#include <string.h>

bool query_is_asked(const struct query *query)
{
    return query->program || query->roles || query->host.family != AF_UNSPEC || query->port;
}

/* Makes the rule match anything in the parts that were not given, and names one of them. */
static const char *drop_unknown_parts(const struct query *query, struct rule *rule)
{
    const char *missing = NULL;

    if (!query->program && rule->program) {
        rule->program = NULL;
        missing = "--program";
    }
    if (query->host.family == AF_UNSPEC && rule->network.family != AF_UNSPEC) {
        rule->network.family = AF_UNSPEC;
        missing = "--address";
    }
    if (!query->port && rule->port_count) {
        rule->port_count = 0;
        missing = "--port";
    }
    if (!query->roles && rule->roles && rule->roles != ANY_ROLE) {
        rule->roles = ANY_ROLE;
        missing = "--role";
    }
    return missing;
}

static union endpoint server_of(const struct query *query)
{
    union endpoint server = {
        .v4 = {.sin_family = query->host.family, .sin_port = htons(query->port)}};

    if (query->host.family == AF_INET6)
        memcpy(&server.v6.sin6_addr, query->host.bytes, sizeof server.v6.sin6_addr);
    else
        memcpy(&server.v4.sin_addr, query->host.bytes, sizeof server.v4.sin_addr);
    return server;
}

static void print_caveat(enum use use, const struct configuration *configuration)
{
    if (use == USE_AUTO && configuration->settings.carriers == 0)
        puts("It stays on TCP all the same, since carriers is none.");
}

const char *query_answer(const struct query *query, const struct configuration *configuration)
{
    const enum role role = query->roles == ROLE_BIT(ROLE_SERVER) ? ROLE_SERVER : ROLE_CLIENT;
    const union endpoint server = server_of(query);

    for (size_t i = 0; i < configuration->rule_count; i++) {
        struct rule rule = configuration->rules[i];
        const char *const missing = drop_unknown_parts(query, &rule);

        if (!rule_matches(&rule, role, query->program, &server))
            continue;
        if (missing)
            return missing;
        printf("%s: ", use_name(rule.use));
        conf_print_place(rule.place);
        printf(": ");
        conf_print_rule(&rule);
        putchar('\n');
        print_caveat(rule.use, configuration);
        return NULL;
    }
    puts("auto: no rule matches");
    print_caveat(USE_AUTO, configuration);
    return NULL;
}
