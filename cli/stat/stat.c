/* `shunt stat`. */
#include "base/clock.h"
#include "cli/command.h"
#include "cli/stat/process_formats.h"
#include "cli/stat/stat_formats.h"
#include "config/word.h"

#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[J"

enum format {
    FORMAT_TABLE,
    FORMAT_JSON,
    FORMAT_PROMETHEUS,
};

struct request {
    enum format format;
    bool only_processes;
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
    if ((option == 'j' || option == 'm') && request->format != FORMAT_TABLE)
        refuse_usage(&stat_command, "choose one of --json and --prometheus");
    request->watch |= option == 'w' || option == 'i' || option == 'n';
    if (option == 'j' || option == 'm')
        request->format = option == 'j' ? FORMAT_JSON : FORMAT_PROMETHEUS;
    else if (option == 'o')
        request->only_processes = true;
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
        {"json", no_argument, NULL, 'j'},
        {"prometheus", no_argument, NULL, 'm'},
        {"watch", no_argument, NULL, 'w'},
        {"interval", required_argument, NULL, 'i'},
        {"count", required_argument, NULL, 'n'},
        {"pid", required_argument, NULL, 'p'},
        {"port", required_argument, NULL, 'P'},
        {"processes", no_argument, NULL, 'o'},
        LAST_OPTIONS,
    };

    *request = (struct request){.interval = SECOND, .count = UINT64_MAX};
    for (int option; (option = next_option(&stat_command, argc, argv, "jwi:n:p:h", options)) != -1;)
        take_option(request, option);
    if (optind < argc)
        refuse_usage(&stat_command, "stat takes only options, not \"%s\"", argv[optind]);
    if (request->watch && request->format == FORMAT_PROMETHEUS)
        refuse_usage(&stat_command, "--prometheus prints once; Prometheus works out rates itself");
}

static void print(const struct request *request, const struct connections *connections)
{
    if (request->format == FORMAT_PROMETHEUS) {
        if (!request->only_processes)
            stat_print_prometheus(connections);
        processes_print_prometheus(connections);
    } else if (request->format == FORMAT_JSON) {
        (request->only_processes ? processes_print_json : stat_print_json)(connections);
    } else if (request->only_processes) {
        processes_print_table(connections);
    } else {
        stat_print_table(connections);
        if (connections->process_count == 0)
            return;
        putchar('\n');
        processes_print_table(connections);
    }
}

static void watch(const struct request *request, struct connections *before)
{
    for (uint64_t round = 0; round < request->count && fflush(stdout) == 0; round++) {
        const struct timespec left = clock_left(before->time + request->interval);
        struct connections now;

        nanosleep(&left, NULL);
        connections_read(&now, request->filter);
        connections_compare(&now, before);
        if (request->format == FORMAT_TABLE && isatty(STDOUT_FILENO))
            fputs(CLEAR_SCREEN, stdout);
        else if (request->format == FORMAT_TABLE && round > 0)
            putchar('\n');
        print(request, &now);
        connections_free(before);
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
        print(&request, &connections);
        if (connections.count + connections.process_count == 0 && request.format == FORMAT_TABLE &&
            isatty(STDOUT_FILENO))
            warnx("no such process runs under Shunt%s",
                  geteuid() ? "; other users' and services' show only for root" : "");
    }
    connections_free(&connections);
    return EXIT_SUCCESS;
}

const struct command stat_command = {
    .name = "stat",
    .purpose = "show live connections, what carries them, and why",
    .help = "Usage: shunt stat [OPTION]...\n"
            "Shows your processes under Shunt, or all for root, and their TCP connections.\n\n"
            "  -j, --json              print a JSON array, on one line\n"
            "      --prometheus        print Prometheus text\n"
            "      --processes         show the processes, without their connections\n"
            "  -w, --watch             print again and again, with rates\n"
            "  -i, --interval SECONDS  watch at this interval (default 1)\n"
            "  -n, --count N           watch N times\n"
            "  -p, --pid PID           show only this process\n"
            "      --port PORT         show only connections with this port at either end\n",
    .run = run,
};
