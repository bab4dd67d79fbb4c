/* `shunt doctor`. */
#include "cli/command.h"
#include "cli/conf_print.h"
#include "cli/dead_rules.h"
#include "cli/doctor/doctor_rdma.h"
#include "cli/doctor/finding.h"
#include "cli/doctor/self_test.h"
#include "cli/preload.h"
#include "cli/words.h"
#include "config/parser.h"
#include "config/sources.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define COMMENT_COLUMN 32
#define INDENT "         "

static bool examine_installation(void)
{
    const char *const library = preload_find();
    const char *cause;

    if (library)
        finding_print(FINDING_OK, NULL, "shunt " SHUNT_VERSION " preloads %s", library);
    else
        finding_print(FINDING_FAULT, "install both with `make install`, or from the package",
                      "libshunt.so is neither beside this program nor in ../lib or ../lib64");
    if (parser_load(&cause))
        finding_print(FINDING_OK, NULL, PARSER_LIBRARY " loads");
    else
        finding_print(FINDING_NOTE, "install libconfig", "no configuration file can be read: %s",
                      cause);
    return library != NULL;
}

static void print_problem(const struct configuration *configuration, const char *problem)
{
    (void)configuration;
    finding_print(FINDING_FAULT, "correct it, as shunt.conf(5) describes, and run `shunt check`",
                  "%s", problem);
}

static bool is_known_variable(const char *name)
{
    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        if (!strcmp(name, setting_table[id].variable))
            return true;
    return !strcmp(name, "SHUNT_CONFIG") || !strcmp(name, SUMMARY_VARIABLE);
}

static void examine_variables(void)
{
    for (char **entry = environ; *entry; entry++) {
        char name[HARMLESS_SIZE(64)];
        const size_t length = strcspn(*entry, "=");

        words_harmless(*entry, length < 64 ? length : 64, name);
        if (!strncmp(name, "SHUNT_", strlen("SHUNT_")) && !is_known_variable(name))
            finding_print(FINDING_NOTE, "`shunt check --help` lists the variables",
                          "%s means nothing to Shunt", name);
    }
}

static void examine_destination(const char *what, const char *path)
{
    if (!path || path[0] != '/')
        return;

    char *copy = format_text("%s", path);
    struct stat status;

    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        finding_print(FINDING_FAULT, "name a file in it", "the %s %s is a directory", what, path);
    else if (access(path, W_OK) != 0 &&
             (errno != ENOENT || access(dirname(copy), W_OK | X_OK) != 0))
        finding_print(FINDING_FAULT, "make the file, and let the program's user write it",
                      "the %s %s cannot be written: %s", what, path, strerror(errno));
    free(copy);
}

/* Only containers need it, so the default may be absent. */
static void examine_meet_dir(const struct configuration *configuration)
{
    const char *const path = configuration->settings.meet_dir;

    if (path && access(path, R_OK | W_OK | X_OK) != 0 &&
        (errno != ENOENT || configuration->origins[SETTING_MEET_DIR].file))
        finding_print(FINDING_FAULT, "make it with mode 1777, and mount it at both ends",
                      "meet_dir %s cannot be used: %s", path, strerror(errno));
}

static void end_with_place(int length, struct place place)
{
    if (place.file) {
        printf("%*s # ", length < COMMENT_COLUMN ? COMMENT_COLUMN - length : 0, "");
        conf_print_place(place);
    }
    putchar('\n');
}

static void print_in_force(const struct configuration *configuration)
{
    if (configuration->file)
        finding_print(FINDING_OK, NULL, "in force, with %s:", configuration->file);
    else
        finding_print(FINDING_OK, NULL, "in force, with no " DEFAULT_CONFIG_FILE ":");
    for (enum setting_id id = 0; id < SETTING_COUNT; id++) {
        printf(INDENT);
        end_with_place(conf_print_setting(&configuration->settings, id),
                       configuration->origins[id]);
    }
    for (size_t i = 0; i < configuration->rule_count; i++) {
        if (!configuration->rules[i].roles)
            continue;
        printf(INDENT);
        end_with_place(conf_print_rule(&configuration->rules[i]), configuration->rules[i].place);
    }
}

static void examine_configuration(struct configuration *configuration)
{
    sources_read(configuration);
    examine_variables();
    if (configuration->problems) {
        puts(INDENT "Until then, every connection stays on TCP.");
        return;
    }
    dead_rules_find(configuration);
    doomed_rules_find(configuration);
    examine_destination("log", configuration->settings.log);
    examine_destination("report", configuration->settings.report);
    examine_meet_dir(configuration);
    print_in_force(configuration);
}

static void test_carrier(const struct configuration *in_force, enum carrier carrier,
                         const union endpoint *address)
{
    if (in_force->settings.carriers & (carrier == CARRIER_SHM ? ALLOW_SHM : ALLOW_RDMA))
        self_test(address, carrier, in_force);
    else
        finding_print(FINDING_NOTE, "add it to carriers", "the carriers setting leaves %s out",
                      record_carrier_word(carrier));
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {LAST_OPTIONS};
    const union endpoint loopback = {
        .v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    struct configuration configuration;
    union endpoint served;

    next_option(&doctor_command, argc, argv, "h", options);
    if (optind < argc)
        refuse_usage(&doctor_command, "doctor takes no arguments");
    finding_heading("Installation");

    const bool installed = examine_installation();

    finding_heading("Configuration");
    configuration_init(&configuration, print_problem);
    examine_configuration(&configuration);
    finding_heading("RDMA");

    const bool has_rdma = doctor_rdma(&configuration, &served);

    if (installed) {
        finding_heading("Self-test");
        test_carrier(&configuration, CARRIER_SHM, &loopback);
        if (has_rdma)
            test_carrier(&configuration, CARRIER_RDMA, &served);
    }
    configuration_free(&configuration);
    if (finding_faults())
        printf("%u fault%s.\n", finding_faults(), finding_faults() == 1 ? "" : "s");
    else
        puts("No faults.");
    return finding_faults() ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command doctor_command = {
    .name = "doctor",
    .purpose = "examine this host, and say how to mend what is wrong",
    .help = "Usage: shunt doctor\n"
            "Examines the libraries, the configuration in force, RDMA devices, each address's\n"
            "traffic class, MTU and GID type, and the limit on locked memory. Then it shifts a\n"
            "connection from this host to itself.\n"
            "Run it as the user, and with the variables, that the program will have.\n\n"
            "The exit status is 1 if there is a fault.\n",
    .run = run,
};
