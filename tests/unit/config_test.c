/* The readers of configuration, on what is too many cases for tests/suites/21-check. */
#include "base/compiler.h"
#include "config/assign.h"
#include "config/config.h"
#include "config/libsdp_conf.h"
#include "config/shunt_conf.h"
#include "config/startup.h"
#include "tests/unit/unit.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MUTATIONS 4000
#define SAMPLE_SIZE 2048

static const char shunt_sample[] =
    "window = \"64K\"; /* a */ carriers = [\"shm\", rdma]; // b\n"
    "log = \"/tmp/a\\\\b\"; @include \"/dev/null\"\n"
    "rules = ({ role = server; address = \"[::1]/128\"; ports = (80, \"90-99\"); use = tcp },\n"
    "  { program = \"pg*\"; address = 10.1.0.0/16; use = \"rdma\"; },\n);\n";
static const char libsdp_sample[] = "log min-level 7 destination file /tmp/a\n"
                                    "use sdp listen pg* 10.1.0.0/16:5000-5999 # a\n"
                                    "use both client 2001:db8::1/64:*\n";

static void expect_one_line(const struct configuration *configuration, const char *problem)
{
    (void)configuration;
    CU_ASSERT(strstr(problem, ": ") && !strpbrk(problem, "\n\r\033"));
}

/* UINT64_MAX if the text is refused. */
static uint64_t number_from(enum setting_id id, const char *text)
{
    struct configuration configuration;
    uint64_t number = UINT64_MAX;

    configuration_init(&configuration, expect_one_line);
    if (assign_setting(&configuration, id, word_of(text), (struct place){"test", 1}))
        memcpy(&number, (char *)&configuration.settings + setting_table[id].offset, sizeof number);
    CU_ASSERT_EQUAL(configuration.problems, number == UINT64_MAX);
    configuration_free(&configuration);
    return number;
}

static void reads_sizes_and_times(void)
{
    static const char *const same[] = {"65536", "64K",     "64k",   " 64 KiB ",
                                       "64KB",  "0x10000", "65536L"};

    for (size_t i = 0; i < COUNT_OF(same); i++)
        CU_ASSERT_EQUAL(number_from(SETTING_WINDOW, same[i]), 65536);
    CU_ASSERT_EQUAL(number_from(SETTING_ZCOPY_THRESHOLD, "Off"), 0);
    CU_ASSERT_EQUAL(number_from(SETTING_SPIN_US, "10s"), 10000000);
    CU_ASSERT_EQUAL(number_from(SETTING_SPIN_US, "2ms"), 2000);
    CU_ASSERT_EQUAL(number_from(SETTING_MEET_TIMEOUT_MS, "2 s"), 2000);
    CU_ASSERT_EQUAL(number_from(SETTING_SHIFT_AFTER, "010"), 10);
    CU_ASSERT_EQUAL(number_from(SETTING_RDMA_TOS, "None"), TOS_NONE);
}

static void refuses_other_numbers(void)
{
    static const char *const bad[] = {"",
                                      "K",
                                      "-64K",
                                      "1.5M",
                                      "65,536",
                                      "64KK",
                                      "64 K 1",
                                      "64s",
                                      "0x",
                                      "off",
                                      "1e6",
                                      "true",
                                      "4295032832",
                                      "18446744073709617152",
                                      "18014398509482048K"};

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CU_ASSERT_EQUAL(number_from(SETTING_WINDOW, bad[i]), UINT64_MAX);
    CU_ASSERT_EQUAL(number_from(SETTING_SHIFT_AFTER, "1K"), UINT64_MAX);
    CU_ASSERT_EQUAL(number_from(SETTING_MEET_TIMEOUT_MS, "500us"), UINT64_MAX);
}

static void keeps_to_each_range(void)
{
    char text[NUMBER_TEXT_SIZE];

    for (enum setting_id id = 0; id < SETTING_COUNT; id++) {
        const struct setting *setting = &setting_table[id];
        const uint64_t ends[] = {setting->min, setting->max, setting->min - 1, setting->max + 1};

        for (size_t i = 0; setting->max && i < COUNT_OF(ends); i++)
            CU_ASSERT_EQUAL(number_from(id, setting_format_number(setting->kind, ends[i], text)),
                            i < 2 ? ends[i] : UINT64_MAX);
    }
}

static bool contains(const char *network, const char *host)
{
    struct rule rule = {.roles = ANY_ROLE};
    union endpoint raw = {.any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET};
    union endpoint server;

    CU_ASSERT_PTR_NULL(network_parse(word_of(network), &rule.network));
    inet_pton(raw.any.sa_family, host,
              raw.any.sa_family == AF_INET6 ? (void *)&raw.v6.sin6_addr : (void *)&raw.v4.sin_addr);
    endpoint_set(&server, &raw.any, sizeof raw);
    return rule_matches(&rule, ROLE_CLIENT, "program", &server);
}

static void matches_networks(void)
{
    CU_ASSERT(contains("10.1.128.0/17", "10.1.255.255"));
    CU_ASSERT(!contains("10.1.128.0/17", "10.1.127.255"));
    CU_ASSERT(contains("10.1.0.0/16", "::ffff:10.1.2.3"));
    CU_ASSERT(contains("::ffff:10.1.0.0/112", "10.1.2.3"));
    CU_ASSERT(contains("0.0.0.0/0", "192.0.2.1"));
    CU_ASSERT(!contains("0.0.0.0/0", "2001:db8::1"));
    CU_ASSERT(!contains("::/0", "192.0.2.1"));
    CU_ASSERT(contains("[2001:DB8::]/127", "2001:db8::1"));
    CU_ASSERT(!contains("[2001:db8::/127]", "2001:db8::2"));
    CU_ASSERT(contains("*", "2001:db8::1"));
}

static size_t mutate(const char *sample, char text[SAMPLE_SIZE])
{
    static const char marks[] = "\"\"\\\\{}()[];;,,==::#/*@-.0\n\r \xff\xfe\xef";
    size_t length = (size_t)snprintf(text, SAMPLE_SIZE, "%s", sample);

    for (long edits = 1 + random() % 3; edits > 0 && length > 0; edits--) {
        const size_t at = (size_t)random() % length;
        const size_t span = min_size(1 + (size_t)random() % 12, length - at);
        const long kind = random() % 8;

        if (kind < 4) {
            text[at] = marks[(size_t)random() % sizeof marks];
        } else if (kind < 6) {
            memmove(text + at, text + at + span, length - at - span);
            length -= span;
        } else if (kind < 7) {
            memmove(text + at + span, text + at, length - at);
            length += span;
        } else {
            length = at;
        }
    }
    return length;
}

static bool is_accepted(int fd, const char *sample)
{
    struct configuration configuration;
    struct text_file file;
    char text[SAMPLE_SIZE];
    char path[32];
    const size_t length = mutate(sample, text);

    CU_ASSERT(ftruncate(fd, 0) == 0 && pwrite(fd, text, length, 0) == (ssize_t)length);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    configuration_init(&configuration, expect_one_line);
    if (sample == shunt_sample) {
        shunt_conf_read(&configuration, path);
    } else if (text_file_read(&configuration, path, (struct place){0}, &file)) {
        libsdp_conf_parse(&configuration, &file);
        free(file.text);
    }

    const bool accepted = configuration.problems == 0;

    configuration_free(&configuration);
    return accepted;
}

/* libconfig's scanner would print to standard output, and exit. */
static void survives_damaged_files_in_silence(void)
{
    const int fd = memfd_create("sample", 0);
    const int output = memfd_create("output", 0);
    const int saved = dup(STDOUT_FILENO);
    unsigned accepted = 0;

    srandom(1);
    dup2(output, STDOUT_FILENO);
    for (int i = 0; i < MUTATIONS; i++)
        accepted += is_accepted(fd, i % 4 ? shunt_sample : libsdp_sample);
    dup2(saved, STDOUT_FILENO);
    CU_ASSERT_EQUAL(lseek(output, 0, SEEK_END), 0);
    CU_ASSERT(accepted > MUTATIONS / 100 && accepted < MUTATIONS / 2);
}

static void keeps_variables_as_they_were_at_the_start(void)
{
    static char entry[] = "SHUNT_WINDOW=1M";

    putenv(entry);
    startup_capture();
    entry[strlen(entry) - 2] = '2';
    CU_ASSERT_STRING_EQUAL(startup_variable("SHUNT_WINDOW"), "1M");
    CU_ASSERT_PTR_NULL(startup_variable("SHUNT_WIN"));
    CU_ASSERT_STRING_EQUAL(startup_program(), "config_test");
}

static union endpoint server_at(uint16_t port)
{
    return (union endpoint){.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
}

/* A process loads its configuration once, so one test has it all. */
static void decides_use_and_class_apart(void)
{
    static const char text[] =
        "window = 256K; rdma_tos = 8;\n"
        "rules = ({ ports = \"1-2\"; rdma_tos = 0x68; },\n"
        "  { ports = \"2-3\"; use = tcp; },\n"
        "  { ports = \"1-4\"; role = server; use = rdma; rdma_tos = 0; });\n";
    static const struct {
        uint16_t port;
        enum role role;
        enum use use;
        int tos;
    } cases[] = {{1, ROLE_CLIENT, USE_AUTO, 104}, {1, ROLE_SERVER, USE_RDMA, 104},
                 {2, ROLE_CLIENT, USE_TCP, 104},  {3, ROLE_SERVER, USE_TCP, 0},
                 {4, ROLE_SERVER, USE_RDMA, 0},   {4, ROLE_CLIENT, USE_AUTO, 32}};
    const int fd = memfd_create("shunt.conf", 0);
    union endpoint server = server_at(1);
    char path[32];

    CU_ASSERT_EQUAL(config_tos(ROLE_CLIENT, &server), -1);
    CU_ASSERT_EQUAL(write(fd, text, strlen(text)), (ssize_t)strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    clearenv();
    setenv("SHUNT_CONFIG", path, 1);
    setenv("SHUNT_RDMA_TOS", "0x20", 1);
    config_capture();
    CU_ASSERT(config_load());
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        server = server_at(cases[i].port);
        CU_ASSERT_EQUAL(config_use(cases[i].role, &server), cases[i].use);
        CU_ASSERT_EQUAL(config_tos(cases[i].role, &server), cases[i].tos);
    }
    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        CU_ASSERT_EQUAL(config_is_chosen(id), id == SETTING_WINDOW || id == SETTING_RDMA_TOS);
    close(fd);
}

UNIT_MAIN(TEST(reads_sizes_and_times), TEST(refuses_other_numbers), TEST(keeps_to_each_range),
          TEST(matches_networks), TEST(survives_damaged_files_in_silence),
          TEST(keeps_variables_as_they_were_at_the_start), TEST(decides_use_and_class_apart))
