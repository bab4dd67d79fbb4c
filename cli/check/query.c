#include "cli/check/query.h"

#include "cli/conf_print.h"

#include <inttypes.h>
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

struct answer {
    const struct rule *rule; /* NULL if none matches */
    const char *missing;
};

static struct answer find_rule(const struct query *query, const struct configuration *configuration,
                               enum topic topic)
{
    const enum role role = query->roles == ROLE_BIT(ROLE_SERVER) ? ROLE_SERVER : ROLE_CLIENT;
    const union endpoint server = server_of(query);

    for (size_t i = 0; i < configuration->rule_count; i++) {
        struct rule rule = configuration->rules[i];
        const char *const missing = drop_unknown_parts(query, &rule);

        if (rule_decides(&rule, topic) && rule_matches(&rule, role, query->program, &server))
            return (struct answer){&configuration->rules[i], missing};
    }
    return (struct answer){0};
}

static void print_rule(const struct rule *rule)
{
    conf_print_place(rule->place);
    printf(": ");
    conf_print_rule(rule);
    putchar('\n');
}

static void print_tos(const struct query *query, const struct configuration *configuration)
{
    const struct answer answer = find_rule(query, configuration, TOPIC_TOS);

    if (answer.missing) {
        printf("rdma_tos depends on %s\n", answer.missing);
    } else if (answer.rule) {
        printf("rdma_tos %u: ", answer.rule->tos);
        print_rule(answer.rule);
    } else if (configuration->settings.rdma_tos != TOS_NONE) {
        printf("rdma_tos %" PRIu64 ": ", configuration->settings.rdma_tos);
        conf_print_place(configuration->origins[SETTING_RDMA_TOS]);
        putchar('\n');
    }
}

const char *query_answer(const struct query *query, const struct configuration *configuration)
{
    const struct answer answer = find_rule(query, configuration, TOPIC_USE);
    const enum use use = answer.rule ? answer.rule->use : USE_AUTO;

    if (answer.missing)
        return answer.missing;
    printf("%s: ", use_name(use));
    if (answer.rule)
        print_rule(answer.rule);
    else
        puts("no rule matches");
    if (use == USE_AUTO || use == USE_RDMA)
        print_tos(query, configuration);
    print_caveat(use, configuration);
    return NULL;
}
