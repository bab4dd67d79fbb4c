/* Runs cases, each in a process group of its own and against a time limit. */
#pragma once

#include "tests/conformance/harness/check.h"

#define CASES_MAX 1024
#define JOBS_MAX 16

extern const struct test_case *cases[CASES_MAX];
extern unsigned case_count;

/* "topic/name", where the topic is the name of its file. Good until the next call. */
const char *case_name(const struct test_case *test);

/* Prints a verdict for each of the cases with these indices. Returns how many failed. */
unsigned run_cases(const unsigned *indices, unsigned count, unsigned jobs, const char *prefix);

/* Runs the case that the stage names, in this process. */
__attribute__((noreturn)) void perform_case(void);
