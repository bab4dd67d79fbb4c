#include "config/libsdp_conf.h"

#include "base/sys.h"
#include "config/assign.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define BLANKS " \t\v\f"

/* libsdp tells of connections from this level down. Above it are only its own faults. */
#define CONNECTION_LEVEL 7
#define HIGHEST_LEVEL 9

#define PLACED_SIZE (NAME_MAX + sizeof "/tmp/.4294967295/log")

struct reader {
    struct configuration *configuration;
    struct place place;
    struct word destination;
    bool is_bare_name; /* of a file, without a folder */
    struct place log_place;
    uint64_t level;
};

static bool refuse(const struct reader *reader, struct word word, const char *cause)
{
    return configuration_problem(reader->configuration, reader->place, "\"%.*s\" %s",
                                 WORD_SHOWN(word), cause);
}

static bool read_log_part(struct reader *reader, struct word key, struct word *rest)
{
    struct word value;

    word_next(rest, BLANKS, &value);
    if (word_is(key, "min-level"))
        return word_to_number(value, 1, HIGHEST_LEVEL, &reader->level) ||
               refuse(reader, value, "is not a level from 1 to 9");
    if (!word_is(key, "destination"))
        return refuse(reader, key, "is not destination or min-level");

    const bool is_file = word_is(value, "file");

    if (is_file ? !word_next(rest, BLANKS, &value) : !word_is_among(value, "stderr syslog"))
        return refuse(reader, key, "needs stderr, syslog or file PATH");

    const bool is_bare_name = is_file && !memchr(value.start, '/', value.length);

    if (is_bare_name && value.length > NAME_MAX)
        return refuse(reader, value, "is too long for the name of a file");
    reader->is_bare_name = is_bare_name;
    reader->destination = value;
    return true;
}

static void read_log(struct reader *reader, struct word rest)
{
    struct word key;

    reader->log_place = reader->place;
    while (word_next(&rest, BLANKS, &key))
        if (!read_log_part(reader, key, &rest))
            return;
}

/* Keeps libsdp's quirks, so that a file goes on meaning what it meant. */
static bool read_address(const struct reader *reader, struct word word, struct rule *rule)
{
    struct network *network = &rule->network;
    const char *cause = network_parse(word, network);

    if (cause)
        return refuse(reader, word, cause);
    if (network->prefix == 0 && network->family != AF_UNSPEC)
        network->prefix = network_bits(network);
    if (network_is_unspecified(network))
        *network = (struct network){.family = AF_UNSPEC};
    if (network_mask(network) && network->family == AF_INET)
        rule->roles = 0;
    return true;
}

static bool read_server(const struct reader *reader, struct word word, struct rule *rule)
{
    const char *const colon = memrchr(word.start, ':', word.length);

    if (!colon)
        return refuse(reader, word, "is not ADDRESS:PORTS");
    if (!read_address(reader, word_between(word.start, colon), rule))
        return false;
    word = word_between(colon + 1, word.start + word.length);
    if (word_is(word, "*"))
        return true;
    rule->ports = configuration_allocate(reader->configuration, sizeof *rule->ports);
    if (!rule->ports)
        return false;
    rule->port_count = 1;

    const char *cause = port_range_parse(word, 0, rule->ports);

    return !cause || refuse(reader, word, cause);
}

static bool read_program(const struct reader *reader, struct word word, struct rule *rule)
{
    if (word_is(word, "*"))
        return true;

    char *program = configuration_allocate(reader->configuration, word.length + 1);

    rule->program = program;
    return program && word_copy(word, program, word.length + 1);
}

static bool read_use(const struct reader *reader, struct word rest, struct rule *rule)
{
    struct word words[5];
    size_t count = 0;
    enum role role;

    while (count < 5 && word_next(&rest, BLANKS, &words[count]))
        count++;
    if (count != 3 && count != 4)
        return configuration_problem(
            reader->configuration, reader->place,
            "expected: use sdp|tcp|both server|client PROGRAM ADDRESS:PORTS");
    if (!word_is_among(words[0], "sdp tcp both"))
        return refuse(reader, words[0], "is not sdp, tcp or both");
    if (!role_parse(words[1], &role))
        return refuse(reader, words[1], "is not server, listen, client or connect");
    rule->use = word_is(words[0], "sdp") ? USE_RDMA : word_is(words[0], "tcp") ? USE_TCP : USE_AUTO;
    rule->roles = ROLE_BIT(role);
    return (count == 3 || read_program(reader, words[2], rule)) &&
           read_server(reader, words[count - 1], rule);
}

static void read_line(void *context, struct word line, struct place place)
{
    struct reader *reader = context;
    struct rule rule = {.place = place};
    struct word keyword;

    reader->place = place;
    word_next(&line, BLANKS, &keyword);
    if (word_is(keyword, "log"))
        read_log(reader, line);
    else if (!word_is(keyword, "use"))
        refuse(reader, keyword, "is not a statement of libsdp.conf, which has use and log");
    else if (read_use(reader, line, &rule))
        configuration_add_rule(reader->configuration, &rule);
}

/* In /tmp, another user could have planted a link, or a folder that holds one. */
static bool make_private_folder(const char *path)
{
    struct stat status;

    sys_call(SYS_mkdirat, AT_FDCWD, path, S_IRWXU);
    return sys_call(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode) && status.st_uid == sys_geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* Where libsdp puts a log that is given by its name alone. */
static struct word place_log(struct word name, char path[static PLACED_SIZE])
{
    const uid_t user = sys_geteuid();

    if (user == 0) {
        snprintf(path, PLACED_SIZE, "/var/log/%.*s", (int)name.length, name.start);
        return word_of(path);
    }

    const int length =
        snprintf(path, PLACED_SIZE, "/tmp/%.*s.%u", (int)name.length, name.start, user);

    if (!make_private_folder(path))
        return word_of("stderr");
    snprintf(path + length, PLACED_SIZE - (size_t)length, "/log");
    return word_of(path);
}

static void turn_log_on(const struct reader *reader)
{
    char path[PLACED_SIZE];

    assign_setting(reader->configuration, SETTING_LOG,
                   reader->is_bare_name ? place_log(reader->destination, path)
                                        : reader->destination,
                   reader->log_place);
}

void libsdp_conf_parse(struct configuration *configuration, const struct text_file *file)
{
    struct reader reader = {configuration, .destination = word_of("stderr"),
                            .level = HIGHEST_LEVEL};
    const struct rule only_sdp = {.place = {file->name, 0}, .use = USE_RDMA, .roles = ANY_ROLE};

    text_file_each_line(file, read_line, &reader);
    if (configuration->rule_count == 0)
        configuration_add_rule(configuration, &only_sdp);
    if (reader.level <= CONNECTION_LEVEL)
        turn_log_on(&reader);
}
