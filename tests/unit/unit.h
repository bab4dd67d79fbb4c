/*
 * The main function of a CUnit program, which prints a line for each test as tests/run wants it.
 *
 *     UNIT_MAIN(TEST(parses_sizes), TEST(refuses_overflow))
 *
 * Arguments name the tests to run; the default is all.
 */
#pragma once

#include <CUnit/CUnit.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

struct unit_test {
    const char *name;
    void (*run)(void);
};

static inline bool unit_is_chosen(const char *name, int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], name) == 0)
            return true;
    return argc == 1;
}

static inline bool unit_run(CU_pSuite suite, const struct unit_test *test)
{
    CU_ErrorCode error = CU_run_test(suite, CU_add_test(suite, test->name, test->run));
    bool asserted = CU_get_number_of_asserts() > 0;
    bool passed = error == CUE_SUCCESS && asserted && CU_get_number_of_failures() == 0;
    CU_pFailureRecord failure = CU_get_failure_list();

    printf("%s %s: %s\n", passed ? "ok" : "not ok", program_invocation_short_name, test->name);
    if (!asserted)
        printf("    it asserts nothing\n");
    for (int shown = 0; failure && shown < 20; failure = failure->pNext, shown++)
        printf("    %s:%u: %s\n", failure->strFileName, failure->uiLineNumber,
               failure->strCondition);
    fflush(stdout);
    return passed;
}

static inline int unit_main(const struct unit_test *tests, size_t count, int argc, char **argv)
{
    bool passed = true;

    if (CU_initialize_registry() != CUE_SUCCESS)
        return 2;
    CU_pSuite suite = CU_add_suite(program_invocation_short_name, NULL, NULL);
    for (size_t i = 0; i < count; i++)
        if (unit_is_chosen(tests[i].name, argc, argv) && !unit_run(suite, &tests[i]))
            passed = false;
    CU_cleanup_registry();
    return passed ? 0 : 1;
}

#define TEST(function) ((struct unit_test){#function, function})

#define UNIT_MAIN(...)                                                         \
    int main(int argc, char **argv)                                            \
    {                                                                          \
        const struct unit_test tests[] = {__VA_ARGS__};                        \
        return unit_main(tests, sizeof(tests) / sizeof(tests[0]), argc, argv); \
    }
