#include "cli/check/java_conf.h"

#include <netdb.h>
#include <string.h>

static bool refuse(struct configuration *configuration, const struct rule *rule, struct word word,
                   const char *cause)
{
    return configuration_problem(configuration, rule->place, "\"%.*s\" %s", WORD_SHOWN(word),
                                 cause);
}

/* An end of a range that is empty or "*" leaves `port` as it is. */
static bool read_bound(struct word word, uint64_t *port)
{
    return word.length == 0 || word_is(word, "*") || word_to_number(word, 0, UINT16_MAX, port);
}

static bool read_ports(struct configuration *configuration, struct word word, struct rule *rule)
{
    const char *const end = word.start + word.length;
    const char *const dash = memchr(word.start, '-', word.length);
    uint64_t first = 0;
    uint64_t last = UINT16_MAX;

    if (!read_bound(word_between(word.start, dash ? dash : end), &first) ||
        !read_bound(word_between(dash ? dash + 1 : word.start, end), &last) || first > last)
        return refuse(configuration, rule, word, "is not *, a port or a rising range of ports");
    if (first <= 1 && last == UINT16_MAX)
        return true;
    rule->ports = configuration_allocate(configuration, sizeof *rule->ports);
    if (!rule->ports)
        return false;
    rule->ports[rule->port_count++] = (struct port_range){(uint16_t)first, (uint16_t)last};
    return true;
}

static bool is_host_name(struct word word)
{
    bool letter = false;

    for (size_t i = 0; i < word.length; i++) {
        if (strchr(":/*[]", word.start[i]))
            return false;
        letter |= !strchr("0123456789.", word.start[i]);
    }
    return letter;
}

static void add_host(struct configuration *configuration, struct word word, struct rule *rule)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    char text[NI_MAXHOST];
    const int error =
        word_copy(word, text, sizeof text) ? getaddrinfo(text, NULL, &hints, &found) : EAI_NONAME;

    if (error) {
        configuration_problem(configuration, rule->place, "cannot look up \"%.*s\": %s",
                              WORD_SHOWN(word), gai_strerror(error));
        return;
    }
    for (const struct addrinfo *one = found; one; one = one->ai_next)
        if (!getnameinfo(one->ai_addr, one->ai_addrlen, text, sizeof text, NULL, 0,
                         NI_NUMERICHOST) &&
            !network_parse(word_of(text), &rule->network))
            configuration_add_rule(configuration, rule);
    freeaddrinfo(found);
}

static void add_addresses(struct configuration *configuration, struct word word, struct rule *rule)
{
    const char *const cause = network_parse(word, &rule->network);

    if (cause && is_host_name(word)) {
        add_host(configuration, word, rule);
    } else if (cause) {
        refuse(configuration, rule, word, cause);
    } else {
        network_mask(&rule->network);
        /* Java compares the address given to bind(); such a server takes connections on any. */
        if (network_is_unspecified(&rule->network))
            rule->network = (struct network){.family = AF_UNSPEC};
        configuration_add_rule(configuration, rule);
    }
}

static void read_line(void *context, struct word line, struct place place)
{
    struct configuration *configuration = context;
    struct rule rule = {.place = place, .use = USE_RDMA};
    struct word words[4];
    size_t count = 0;

    while (count < 4 && word_next(&line, " \t", &words[count]))
        count++;
    if (count != 3 || !word_is_among(words[0], "bind connect")) {
        configuration_problem(configuration, place, "expected: bind|connect ADDRESS PORTS");
        return;
    }
    rule.roles = ROLE_BIT(word_is(words[0], "bind") ? ROLE_SERVER : ROLE_CLIENT);
    if (read_ports(configuration, words[2], &rule))
        add_addresses(configuration, words[1], &rule);
}

void java_conf_parse(struct configuration *configuration, const struct text_file *file)
{
    const struct rule otherwise = {.place = {file->name, 0}, .use = USE_TCP, .roles = ANY_ROLE};

    text_file_each_line(file, read_line, configuration);
    configuration_add_rule(configuration, &otherwise);
}
