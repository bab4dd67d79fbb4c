#include "tests/model/verdict.h"

#include <stdarg.h>
#include <stdio.h>

struct verdict verdict;

void expect_exception(enum exception exception, const char *fault)
{
    verdict.met[exception] = expect(exception != EXCEPTION_NONE, fault);
}

void verdict_print(void)
{
    static const char *const texts[] = {NULL,
#define X(name, text) text,
                                        EXCEPTIONS(X)
#undef X
    };

    printf("messages: at most %u closing, %u outstanding\n", verdict.most_closing_messages,
           verdict.most_outstanding_messages);
    for (int exception = 1; exception < EXCEPTION_COUNT; exception++)
        if (verdict.met[exception])
            printf("exception: %s\n", texts[exception]);
}

void trace(const char *format, ...)
{
    va_list arguments;

    if (!verdict.is_tracing)
        return;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
}
