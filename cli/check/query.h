/* The question which rule applies to a connection, of which only some parts may be known. */
#pragma once

#include "config/configuration.h"

struct query {
    const char *program; /* NULL if not given */
    unsigned roles;      /* 0 if not given */
    struct network host; /* AF_UNSPEC if not given */
    uint16_t port;       /* 0 if not given */
};

bool query_is_asked(const struct query *query);

/* Prints the answer. Returns NULL, or the option without which there is none. */
const char *query_answer(const struct query *query, const struct configuration *configuration);
