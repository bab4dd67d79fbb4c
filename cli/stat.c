/* `shunt stat`. */
#include "base/clock.h"
#include "cli/command.h"
#include "cli/stat_formats.h"
#include "config/word.h"

#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[J"

struct request {
    void (*print)(const struct connections *connections);
    struct connection_filter filter;
    bool watch;
    uint64_t interval;
    uint64_t count;
};

static uint64_t number_argument(const char *option, uint64_t max)
{
    uint64_t number;

    if (!word_to_number(word_of(optarg), 1, max, &number))
        refuse_usage(&stat_command, "%s needs a number from 1 to %llu, not \"%s\"", option,
                     (unsigned long long)max, optarg);
    return number;
}

static uint64_t interval_argument(void)
{
    char *end;
    const double seconds = strtod(optarg, &end);

    if (*end || !(seconds >= 0.01 && seconds <= 86400))
        refuse_usage(&stat_command, "--interval needs seconds from 0.01 to 86400, not \"%s\"",
                     optarg);
    return (uint64_t)(seconds * (double)SECOND);
}

static void take_option(struct request *request, int option)
{
    if ((option == 'j' || option == 'm') && request->print != stat_print_table)
        refuse_usage(&stat_command, "choose one of --json and --prometheus");
    request->watch |= option == 'w' || option == 'i' || option == 'n';
    if (option == 'j' || option == 'm')
        request->print = option == 'j' ? stat_print_json : stat_print_prometheus;
    else if (option == 'i')
        request->interval = interval_argument();
    else if (option == 'n')
        request->count = number_argument("--count", INT_MAX);
    else if (option == 'p')
        request->filter.pid = (pid_t)number_argument("--pid", INT_MAX);
    else if (option == 'P')
        request->filter.port = (uint16_t)number_argument("--port", UINT16_MAX);
}

static void read_request(struct request *request, int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},        {"prometheus", no_argument, NULL, 'm'},
        {"watch", no_argument, NULL, 'w'},       {"interval", required_argument, NULL, 'i'},
        {"count", required_argument, NULL, 'n'}, {"pid", required_argument, NULL, 'p'},
        {"port", required_argument, NULL, 'P'},  LAST_OPTIONS,
    };

    *request = (struct request){.print = stat_print_table, .interval = SECOND, .count = UINT64_MAX};
    for (int option; (option = next_option(&stat_command, argc, argv, "jwi:n:p:h", options)) != -1;)
        take_option(request, option);
    if (optind < argc)
        refuse_usage(&stat_command, "stat takes only options, not \"%s\"", argv[optind]);
    if (request->watch && request->print == stat_print_prometheus)
        refuse_usage(&stat_command, "--prometheus prints once; Prometheus works out rates itself");
}

static void watch(const struct request *request, struct connections *before)
{
    for (uint64_t round = 0; round < request->count && fflush(stdout) == 0; round++) {
        const struct timespec left = clock_left(before->time + request->interval);
        struct connections now;

        nanosleep(&left, NULL);
        connections_read(&now, request->filter);
        connections_compare(&now, before);
        if (request->print == stat_print_table && isatty(STDOUT_FILENO))
            fputs(CLEAR_SCREEN, stdout);
        else if (request->print == stat_print_table && round > 0)
            putchar('\n');
        request->print(&now);
        free(before->items);
        *before = now;
    }
}

static int run(int argc, char **argv)
{
    struct request request;
    struct connections connections;

    read_request(&request, argc, argv);
    connections_read(&connections, request.filter);
    if (request.watch) {
        watch(&request, &connections);
    } else {
        request.print(&connections);
        if (connections.count == 0 && request.print == stat_print_table && isatty(STDOUT_FILENO))
            warnx("no process under Shunt has such a connection%s",
                  geteuid() ? "; other users' and services' show only for root" : "");
    }
    free(connections.items);
    return EXIT_SUCCESS;
}

const struct command stat_command = {
    .name = "stat",
    .purpose = "show live connections, what carries them, and why",
    .help = "Usage: shunt stat [OPTION]...\n"
            "Shows the TCP connections of your processes under Shunt, or of all for root.\n\n"
            "  -j, --json              print a JSON array, on one line\n"
            "      --prometheus        print Prometheus text\n"
            "  -w, --watch             print again and again, with rates\n"
            "  -i, --interval SECONDS  watch at this interval (default 1)\n"
            "  -n, --count N           watch N times\n"
            "  -p, --pid PID           show only this process\n"
            "      --port PORT         show only connections with this port at either end\n",
    .run = run,
};
