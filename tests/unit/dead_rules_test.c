/* Compares the search for rules that can never match with trying every connection. */
#include "base/compiler.h"
#include "cli/dead_rules.h"
#include "tests/unit/unit.h"

#include <arpa/inet.h>
#include <stdlib.h>

#define SEEDS 1000
#define RULES 8
#define FIRST_PORT 61 /* so that ranges cross a word of the port set */
#define PORTS 6

static const char *const networks[] = {"*",           "10.0.0.0/8", "10.1.0.0/16",
                                       "10.1.0.0/31", "10.1.0.1",   "2001:db8::/32"};
static const char *const hosts[] = {"192.0.2.1", "10.2.0.1", "10.1.5.5", "10.1.0.0", "10.1.0.1"};
static const char *const patterns[] = {NULL, "p*", "pg*", "pg?", "pgb", "[pr]*"};
static const char *const programs[] = {"nginx", "psql", "pgbench", "pgx", "pgb", "redis"};

static void ignore(const struct configuration *configuration, const char *problem)
{
    (void)configuration;
    (void)problem;
}

static unsigned pick(size_t count)
{
    return (unsigned)((size_t)random() % count);
}

static void add_random_rule(struct configuration *configuration, unsigned line,
                            size_t pattern_count)
{
    struct rule rule = {.place = {"file", line},
                        .roles = 1 + pick(ANY_ROLE),
                        .program = patterns[pick(pattern_count)],
                        .port_count = pick(3)};

    CU_ASSERT_PTR_NULL(network_parse(word_of(networks[pick(COUNT_OF(networks))]), &rule.network));
    rule.ports = configuration_allocate(configuration, 2 * sizeof *rule.ports);
    for (size_t i = 0; i < rule.port_count; i++) {
        const unsigned first = pick(PORTS);

        rule.ports[i] = (struct port_range){(uint16_t)(FIRST_PORT + first),
                                            (uint16_t)(FIRST_PORT + first + pick(PORTS - first))};
    }
    configuration_add_rule(configuration, &rule);
}

static void mark_matches(const struct configuration *configuration, const union endpoint *server,
                         bool alive[RULES])
{
    for (enum role role = ROLE_CLIENT; role <= ROLE_SERVER; role++)
        for (size_t i = 0; i < COUNT_OF(programs); i++) {
            const struct rule *rule =
                configuration_match(configuration, TOPIC_USE, role, programs[i], server);

            if (rule)
                alive[rule - configuration->rules] = true;
        }
}

static void try_every_connection(const struct configuration *configuration, bool alive[RULES])
{
    for (uint16_t port = FIRST_PORT - 1; port < FIRST_PORT + PORTS; port++) {
        union endpoint v4 = {.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
        union endpoint v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

        inet_pton(AF_INET6, "2001:db8::5", &v6.v6.sin6_addr);
        mark_matches(configuration, &v6, alive);
        for (size_t i = 0; i < COUNT_OF(hosts); i++) {
            inet_pton(AF_INET, hosts[i], &v4.v4.sin_addr);
            mark_matches(configuration, &v4, alive);
        }
    }
}

/* Counts the rules by whether they can match, and whether the search thinks so. */
static void compare(size_t pattern_count, unsigned counts[2][2])
{
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        struct configuration configuration;
        bool alive[RULES] = {0};

        srandom(seed);
        configuration_init(&configuration, ignore);
        for (unsigned line = 1; line <= RULES; line++)
            add_random_rule(&configuration, line, pattern_count);
        try_every_connection(&configuration, alive);
        dead_rules_find(&configuration);
        for (size_t i = 0; i < RULES; i++)
            counts[alive[i]][configuration.rules[i].roles != 0]++;
        configuration_free(&configuration);
    }
}

static void never_condemns_a_rule_that_can_match(void)
{
    unsigned counts[2][2] = {0};

    compare(COUNT_OF(patterns), counts);
    CU_ASSERT_EQUAL(counts[true][false], 0);
    CU_ASSERT(counts[false][false] > SEEDS / 2);
}

static void finds_every_dead_rule_of_simple_patterns(void)
{
    unsigned counts[2][2] = {0};

    compare(COUNT_OF(patterns) - 1, counts);
    CU_ASSERT_EQUAL(counts[false][true], 0);
    CU_ASSERT(counts[true][true] > SEEDS);
}

UNIT_MAIN(TEST(never_condemns_a_rule_that_can_match),
          TEST(finds_every_dead_rule_of_simple_patterns))
