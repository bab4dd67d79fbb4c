#include "cli/dead_rules.h"

#include "base/compiler.h"

#include <fnmatch.h>
#include <string.h>

#define PORT_WORDS ((UINT16_MAX + 1) / 64)

struct port_set {
    uint64_t words[PORT_WORDS];
};

static void add_range(struct port_set *set, struct port_range range)
{
    for (unsigned word = range.first / 64; word <= range.last / 64U; word++) {
        const uint64_t from =
            word == range.first / 64U ? UINT64_MAX << range.first % 64 : UINT64_MAX;
        const uint64_t to =
            word == range.last / 64U ? UINT64_MAX >> (63 - range.last % 64) : UINT64_MAX;

        set->words[word] |= from & to;
    }
}

static void add_ports(struct port_set *set, const struct rule *rule)
{
    if (rule->port_count == 0)
        add_range(set, (struct port_range){0, UINT16_MAX});
    for (size_t i = 0; i < rule->port_count; i++)
        add_range(set, rule->ports[i]);
}

/* No connection has port 0. */
static bool is_subset(const struct port_set *part, const struct port_set *whole)
{
    for (size_t i = 0; i < PORT_WORDS; i++)
        if (part->words[i] & ~whole->words[i] & (i ? UINT64_MAX : ~UINT64_C(1)))
            return false;
    return true;
}

/* Errs towards false: "pg*" covers "pgbench" and "pgb*", but harder pairs are not compared. */
static bool pattern_covers(const char *outer, const char *inner)
{
    if (!outer || !inner)
        return !outer;
    if (!strpbrk(inner, "*?[\\") || (!strpbrk(outer, "?[\\") && !strpbrk(inner, "[\\")))
        return fnmatch(outer, inner, 0) == 0;
    return strcmp(outer, inner) == 0;
}

/* The last of the earlier rules that together take all of its connections in a role, or NULL. */
static const struct rule *hider(const struct rule *rules, const struct rule *rule, enum topic topic,
                                enum role role)
{
    struct port_set wanted = {0};
    struct port_set taken = {0};

    add_ports(&wanted, rule);
    for (const struct rule *earlier = rules; earlier < rule; earlier++) {
        if (!rule_decides(earlier, topic) || !(earlier->roles & ROLE_BIT(role)) ||
            !network_contains(&earlier->network, &rule->network) ||
            !pattern_covers(earlier->program, rule->program))
            continue;
        add_ports(&taken, earlier);
        if (is_subset(&wanted, &taken))
            return earlier;
    }
    return NULL;
}

static const struct rule *hider_in_every_role(const struct rule *rules, const struct rule *rule,
                                              enum topic topic)
{
    const struct rule *last = NULL;

    if (!rule_decides(rule, topic))
        return NULL;
    for (enum role role = ROLE_CLIENT; role <= ROLE_SERVER; role++) {
        if (!(rule->roles & ROLE_BIT(role)))
            continue;

        const struct rule *found = hider(rules, rule, topic, role);

        if (!found)
            return NULL;
        last = last && last > found ? last : found;
    }
    return last;
}

static const char *own_fault(const struct rule *rule)
{
    if (rule->roles == 0)
        return "libsdp never matched an address with bits set beyond its prefix";
    if (rule->port_count == 1 && rule->ports[0].last == 0)
        return "no connection has port 0";
    if (rule->program && strchr(rule->program, '/'))
        return "a program is matched by its name, without the directory";
    if (rule->program && strchr(rule->program, ','))
        return "program takes one name, so write a rule for each; ? matches a comma in a name";
    return NULL;
}

/* Takes out of the rule what earlier ones always decide. */
static void drop_hidden(struct configuration *configuration, struct rule *rule)
{
    const struct rule *for_use = hider_in_every_role(configuration->rules, rule, TOPIC_USE);
    const struct rule *for_tos = hider_in_every_role(configuration->rules, rule, TOPIC_TOS);
    const struct rule *earlier = !for_use || (for_tos && for_tos > for_use) ? for_tos : for_use;

    if (!earlier)
        return;
    rule->lacks_use |= for_use != NULL;
    rule->has_tos &= for_tos == NULL;
    if (rule->lacks_use && !rule->has_tos)
        rule->roles = 0;
    if (rule->place.line) /* nobody wrote a rule that has no line */
        configuration_problem(configuration, rule->place,
                              "%s: the rules up to %s:%u take all of its connections",
                              !rule->roles ? "this rule can never match"
                              : for_use    ? "this rule's use never applies"
                                           : "this rule's rdma_tos never applies",
                              earlier->place.file, earlier->place.line);
}

void dead_rules_find(struct configuration *configuration)
{
    for (size_t i = 0; i < configuration->rule_count; i++) {
        struct rule *rule = &configuration->rules[i];
        const char *const fault = own_fault(rule);

        if (fault) {
            configuration_problem(configuration, rule->place, "this rule can never match: %s",
                                  fault);
            rule->roles = 0;
        } else {
            drop_hidden(configuration, rule);
        }
    }
}

static bool is_loopback(const struct network *network)
{
    static const struct network loopbacks[] = {{AF_INET, 8, {127}}, {AF_INET6, 128, {[15] = 1}}};

    return network_contains(&loopbacks[0], network) || network_contains(&loopbacks[1], network);
}

void doomed_rules_find(struct configuration *configuration)
{
    for (size_t i = 0; i < configuration->rule_count; i++) {
        const struct rule *rule = &configuration->rules[i];

        if (rule->roles && !rule->lacks_use && rule->use == USE_RDMA && is_loopback(&rule->network))
            configuration_problem(configuration, rule->place,
                                  "this rule forces rdma, which never serves a loopback address");
    }
}
