#include "cli/conf_print.h"

#include <arpa/inet.h>
#include <stdio.h>

static int print_string(const char *text)
{
    int length = printf("\"");

    for (; *text; text++) {
        const unsigned char c = (unsigned char)*text;

        if (c < ' ' || c == 0x7f)
            length += printf("\\x%02x", c);
        else
            length += printf(c == '"' || c == '\\' ? "\\%c" : "%c", c);
    }
    return length + printf("\"");
}

static int print_value(const struct settings *values, const struct setting *setting)
{
    static const char *const carriers[] = {[0] = "none",
                                           [ALLOW_SHM] = "shm",
                                           [ALLOW_RDMA] = "rdma",
                                           [ALLOW_SHM | ALLOW_RDMA] = "shm,rdma"};
    const void *const value = (const char *)values + setting->offset;
    char number[NUMBER_TEXT_SIZE];

    if (setting->kind == KIND_CARRIERS)
        return print_string(carriers[values->carriers]);
    if (setting->kind >= KIND_FOLDER) {
        const char *const text = *(const char *const *)value;

        return print_string(text ? text : "none");
    }
    if (setting->kind == KIND_TOS && values->rdma_tos == TOS_NONE)
        return print_string("none");
    setting_format_number(setting->kind, *(const uint64_t *)value, number);
    return setting->kind == KIND_SIZE ? print_string(number) : printf("%s", number);
}

int conf_print_setting(const struct settings *values, enum setting_id id)
{
    int length = printf("%s = ", setting_table[id].name);

    length += print_value(values, &setting_table[id]);
    return length + printf(";");
}

static int print_address(const struct network *network)
{
    char address[INET6_ADDRSTRLEN];
    int length = printf("address = \"%s",
                        inet_ntop(network->family, network->bytes, address, sizeof address));

    if (network->prefix != network_bits(network))
        length += printf("/%u", network->prefix);
    return length + printf("\"; ");
}

static int print_ports(const struct rule *rule)
{
    int length = printf("ports = \"");

    for (size_t i = 0; i < rule->port_count; i++) {
        /* The older formats allow a range to start at 0. */
        const unsigned first = rule->ports[i].first ? rule->ports[i].first : 1;

        length += printf("%s%u", i ? "," : "", first);
        if (rule->ports[i].last > first)
            length += printf("-%u", rule->ports[i].last);
    }
    return length + printf("\"; ");
}

int conf_print_rule(const struct rule *rule)
{
    int length = printf("{ ");

    if (rule->roles != ANY_ROLE)
        length +=
            printf("role = \"%s\"; ", rule->roles & ROLE_BIT(ROLE_SERVER) ? "server" : "client");
    if (rule->network.family != AF_UNSPEC)
        length += print_address(&rule->network);
    if (rule->port_count)
        length += print_ports(rule);
    if (rule->program) {
        length += printf("program = ");
        length += print_string(rule->program);
        length += printf("; ");
    }
    if (!rule->lacks_use)
        length += printf("use = \"%s\"; ", use_name(rule->use));
    if (rule->has_tos)
        length += printf("rdma_tos = %u; ", rule->tos);
    return length + printf("}");
}

void conf_print_place(struct place place)
{
    printf(place.line ? "%s:%u" : "%s", place.file, place.line);
}

void conf_print_file(const struct configuration *configuration)
{
    const char *separator = "";

    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        if (configuration->origins[id].file) {
            conf_print_setting(&configuration->settings, id);
            putchar('\n');
        }
    printf("rules = (");
    for (size_t i = 0; i < configuration->rule_count; i++)
        if (configuration->rules[i].roles) {
            printf("%s\n  ", separator);
            conf_print_rule(&configuration->rules[i]);
            separator = ",";
        }
    puts("\n);");
}

void conf_print_help(void)
{
    static const struct settings defaults = SETTINGS_DEFAULTS;
    static const char *const helps[] = {
#define X(name, NAME, kind, initial, min, max, help) help,
        SETTINGS(X)
#undef X
    };
    char min[NUMBER_TEXT_SIZE];
    char max[NUMBER_TEXT_SIZE];

    puts("\nThe settings, with their defaults and the variables that override them:");
    for (enum setting_id id = 0; id < SETTING_COUNT; id++) {
        const struct setting *setting = &setting_table[id];

        printf("  ");
        printf("%*s%s", 31 - conf_print_setting(&defaults, id), "", setting->variable);
        if (setting->max)
            printf(", %s to %s", setting_format_number(setting->kind, setting->min, min),
                   setting_format_number(setting->kind, setting->max, max));
        printf("\n      %s\n", helps[id]);
    }
}
