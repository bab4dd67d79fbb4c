#include "config/rule.h"

#include "base/compiler.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <string.h>

#define MAPPED_PREFIX 96

static const char use_names[][5] = {
    [USE_AUTO] = "auto", [USE_TCP] = "tcp", [USE_SHM] = "shm", [USE_RDMA] = "rdma"};

const char *use_name(enum use use)
{
    return use_names[use];
}

bool use_parse(struct word word, enum use *use)
{
    for (size_t i = 0; i < COUNT_OF(use_names); i++)
        if (word_is(word, use_names[i])) {
            *use = (enum use)i;
            return true;
        }
    return false;
}

bool role_parse(struct word word, enum role *role)
{
    *role = word_is_among(word, "server listen") ? ROLE_SERVER : ROLE_CLIENT;
    return *role == ROLE_SERVER || word_is_among(word, "client connect");
}

unsigned network_bits(const struct network *network)
{
    return network->family == AF_INET6 ? 128 : 32;
}

static struct word without_brackets(struct word word)
{
    if (word.length >= 2 && word.start[0] == '[' && word.start[word.length - 1] == ']')
        return word_between(word.start + 1, word.start + word.length - 1);
    return word;
}

/* Endpoints hold a v4-mapped address as IPv4, so rules must too. */
static void unmap_network(struct network *network)
{
    static const uint8_t mapped[MAPPED_PREFIX / 8] = {[10] = 0xff, [11] = 0xff};

    if (network->prefix < MAPPED_PREFIX || memcmp(network->bytes, mapped, sizeof mapped) != 0)
        return;
    network->family = AF_INET;
    network->prefix -= MAPPED_PREFIX;
    memcpy(network->bytes, network->bytes + sizeof mapped, sizeof(struct in_addr));
    memset(network->bytes + sizeof(struct in_addr), 0, sizeof mapped);
}

const char *network_parse(struct word word, struct network *network)
{
    word = without_brackets(word);

    const char *const end = word.start + word.length;
    const char *const slash = memchr(word.start, '/', word.length);
    const struct word address = without_brackets(word_between(word.start, slash ? slash : end));
    char text[INET6_ADDRSTRLEN];

    *network = (struct network){.family = AF_UNSPEC};
    if (word_is_among(word, "* any"))
        return NULL;
    network->family = memchr(address.start, ':', address.length) ? AF_INET6 : AF_INET;
    if (!word_copy(address, text, sizeof text) ||
        inet_pton(network->family, text, network->bytes) != 1)
        return "is not a numeric IPv4 or IPv6 address without a port, such as 10.1.0.0/16";

    uint64_t prefix = network_bits(network);

    if (slash && !word_to_number(word_between(slash + 1, end), 0, prefix, &prefix))
        return network->family == AF_INET6 ? "needs a prefix length from 0 to 128"
                                           : "needs a prefix length from 0 to 32";
    network->prefix = (unsigned)prefix;
    unmap_network(network);
    return NULL;
}

static uint8_t byte_mask(unsigned prefix, size_t index)
{
    const size_t bits = prefix > 8 * index ? min_size(prefix - 8 * index, 8) : 0;

    return (uint8_t)(0xff00U >> bits);
}

bool network_mask(struct network *network)
{
    bool changed = false;

    for (size_t i = 0; i < sizeof network->bytes; i++) {
        const uint8_t masked = network->bytes[i] & byte_mask(network->prefix, i);

        changed |= masked != network->bytes[i];
        network->bytes[i] = masked;
    }
    return changed;
}

bool network_is_unspecified(const struct network *network)
{
    return network->family != AF_UNSPEC && network->prefix == network_bits(network) &&
           !memcmp(network->bytes, &in6addr_any, sizeof network->bytes);
}

bool network_contains(const struct network *outer, const struct network *inner)
{
    if (outer->family == AF_UNSPEC)
        return true;
    if (outer->family != inner->family || outer->prefix > inner->prefix)
        return false;
    for (size_t i = 0; 8 * i < outer->prefix; i++)
        if ((outer->bytes[i] ^ inner->bytes[i]) & byte_mask(outer->prefix, i))
            return false;
    return true;
}

const char *port_range_parse(struct word word, uint16_t lowest, struct port_range *range)
{
    const char *const end = word.start + word.length;
    const char *const dash = memchr(word.start, '-', word.length);
    uint64_t first = 1;
    uint64_t last = UINT16_MAX;

    if (!word_is_among(word, "* any") &&
        (!word_to_number(word_between(word.start, dash ? dash : end), lowest, UINT16_MAX, &first) ||
         !word_to_number(word_between(dash ? dash + 1 : word.start, end), lowest, UINT16_MAX,
                         &last)))
        return "is not a port from 1 to 65535 or a range such as 5000-5999";
    if (first > last)
        return "runs backwards";
    *range = (struct port_range){(uint16_t)first, (uint16_t)last};
    return NULL;
}

static bool has_port(const struct rule *rule, uint16_t port)
{
    for (size_t i = 0; i < rule->port_count; i++)
        if (port >= rule->ports[i].first && port <= rule->ports[i].last)
            return true;
    return rule->port_count == 0;
}

static bool has_address(const struct rule *rule, const union endpoint *server)
{
    struct network host = {.family = server->any.sa_family};

    host.prefix = network_bits(&host);
    if (host.family == AF_INET6)
        memcpy(host.bytes, &server->v6.sin6_addr, sizeof server->v6.sin6_addr);
    else
        memcpy(host.bytes, &server->v4.sin_addr, sizeof server->v4.sin_addr);
    return network_contains(&rule->network, &host);
}

bool rule_decides(const struct rule *rule, enum topic topic)
{
    return topic == TOPIC_TOS ? rule->has_tos : !rule->lacks_use;
}

bool rule_matches(const struct rule *rule, enum role role, const char *program,
                  const union endpoint *server)
{
    return (rule->roles & ROLE_BIT(role)) && has_port(rule, endpoint_port(server)) &&
           has_address(rule, server) && (!rule->program || !fnmatch(rule->program, program, 0));
}
