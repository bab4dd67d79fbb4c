/* Details as numbers and as text, and the JSON that carries them. */
#include "stats/detail.h"
#include "stats/json.h"
#include "tests/unit/unit.h"

#include <netinet/tcp.h>
#include <string.h>

static char text[DETAIL_TEXT_SIZE];

static void each_has_its_own_text_and_reason(void)
{
#define X(name, reason, words)                                                      \
    CU_ASSERT_STRING_EQUAL(detail_format(DETAIL_##name, text), "this end: " words); \
    CU_ASSERT_EQUAL(detail_reason(DETAIL_##name), REASON_##reason);
    DETAILS(X)
#undef X
    CU_ASSERT_PTR_NULL(detail_format(DETAIL_NONE, text));
}

static void options_are_named(void)
{
    CU_ASSERT_STRING_EQUAL(detail_format(detail_of_option(SOL_SOCKET, SO_RCVLOWAT), text),
                           "this end: setsockopt(SO_RCVLOWAT)");
    CU_ASSERT_STRING_EQUAL(detail_format(detail_far(detail_of_option(IPPROTO_TCP, 999)), text),
                           "other end: setsockopt(IPPROTO_TCP, 999)");
    CU_ASSERT_STRING_EQUAL(detail_format(detail_of_option(12345, -1), text),
                           "this end: setsockopt() of an unknown option");
}

static void ends_change_places_across_a_channel(void)
{
    CU_ASSERT_EQUAL(detail_heard(REASON_ESCAPE, DETAIL_FDOPEN), detail_far(DETAIL_FDOPEN));
    CU_ASSERT_EQUAL(detail_heard(REASON_ESCAPE, detail_far(DETAIL_FDOPEN)), DETAIL_FDOPEN);
    CU_ASSERT_STRING_EQUAL(detail_format(detail_heard(REASON_MEMLOCK, 0), text),
                           "other end: RLIMIT_MEMLOCK");
}

/* A newer release, or a bad peer, may send any number. */
static void no_number_changes_the_reason_or_needs_quoting(void)
{
    unsigned faults = 0;

    for (uint64_t number = 0; number <= UINT16_MAX; number++) {
        for (enum reason reason = REASON_SHORT; reason < REASON_COUNT; reason++)
            faults += detail_reason(detail_heard(reason, number << 32 | number)) != reason;
        if (detail_format((enum detail)number, text))
            faults += strpbrk(text, "\"\\\n") || strlen(text) >= sizeof text - 1;
    }
    CU_ASSERT_EQUAL(faults, 0);
}

static void json_quotes_and_gives_null(void)
{
    struct json json = {0};

    json_string(&json, "a", "\"x\\\\y\"");
    json_string(&json, "b", "");
    json_number(&json, "c", UINT64_MAX);
    CU_ASSERT_STRING_EQUAL(
        json_end(&json, "\n"),
        "{\"a\":\"\\\"x\\\\\\\\y\\\"\",\"b\":null,\"c\":18446744073709551615}\n");
}

UNIT_MAIN(TEST(each_has_its_own_text_and_reason), TEST(options_are_named),
          TEST(ends_change_places_across_a_channel),
          TEST(no_number_changes_the_reason_or_needs_quoting), TEST(json_quotes_and_gives_null))
