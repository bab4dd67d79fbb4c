/* Odd arguments to the calls that make, connect, control, copy and close sockets. */
#include "tests/conformance/arguments/arguments.h"

/* An option is one value, so that its level and name go together. */
static void split_option(long *arguments)
{
    arguments[1] = arguments[2] >> 32;
    arguments[2] = (int)arguments[2];
}

static long own_address(const struct twin *twin, long unused)
{
    (void)twin;
    (void)unused;
    memcpy(&memory->address, &options.address, sizeof(options.address));
    return (long)&memory->address;
}

/* clang-format off */
#define OPTION(level, name, traits) {#name, traits, (level) * UPPER_HALF + (unsigned)(name), NULL}

static const struct value targets[] = {
    {"address", 0, -1, address_in}, {"AF_UNSPEC", ESCAPES, AF_UNSPEC, address_in},
    {"family 255", 0, 255, address_in}, BAD_POINTERS, {0},
};

static const struct value own_addresses[] = {
    {"any port", 0, 0, own_address}, {"port in use", 0, -1, address_in},
    {"family 255", 0, 255, address_in}, BAD_POINTERS, {0},
};

static const struct value settable[] = {
    OPTION(SOL_SOCKET, SO_KEEPALIVE, 0), OPTION(SOL_SOCKET, SO_LINGER, 0),
    OPTION(SOL_SOCKET, SO_RCVTIMEO, 0), OPTION(SOL_SOCKET, SO_SNDTIMEO_NEW, 0),
    OPTION(SOL_SOCKET, SO_RCVLOWAT, CHANGES | ESCAPES), OPTION(SOL_SOCKET, SO_ERROR, 0),
    OPTION(SOL_SOCKET, SO_ZEROCOPY, ESCAPES), OPTION(SOL_SOCKET, UNKNOWN_OPTION, ESCAPES),
    OPTION(SOL_SOCKET, -1, 0), OPTION(IPPROTO_TCP, TCP_NODELAY, 0),
    OPTION(IPPROTO_TCP, TCP_INQ, ESCAPES), OPTION(IPPROTO_TCP, TCP_ULP, 0),
    OPTION(IPPROTO_TCP, INT_MAX, 0), OPTION(IPPROTO_IP, IP_TTL, 0), OPTION(-1, 1, 0), {0},
};

static const struct value gettable[] = {
    OPTION(SOL_SOCKET, SO_TYPE, 0), OPTION(SOL_SOCKET, SO_ERROR, 0),
    OPTION(SOL_SOCKET, SO_LINGER, 0), OPTION(SOL_SOCKET, SO_RCVTIMEO, 0),
    OPTION(SOL_SOCKET, SO_RCVLOWAT, 0), OPTION(SOL_SOCKET, -1, 0),
    OPTION(IPPROTO_TCP, TCP_NODELAY, 0), OPTION(IPPROTO_TCP, TCP_INQ, 0),
    OPTION(IPPROTO_TCP, TCP_INFO, OPAQUE), OPTION(IPPROTO_TCP, INT_MAX, 0), OPTION(-1, 1, 0), {0},
};

static const struct value option_values[] = {
    WORDS(1, 0), WORDS(0, 0), WORDS(-1, 0), WORDS(0, -1), WORDS(LONG_MAX, 1000000), BAD_POINTERS,
    {0},
};

static const struct value option_lengths[] = {
    NUMBER(16), NUMBER(0), NUMBER(1), NUMBER(4), NUMBER(7), NUMBER(INT_MAX), NUMBER(-1), {0},
};

static const struct value option_rooms[] = {
    {"&512", 0, 512, length_of}, {"&0", 0, 0, length_of}, {"&1", 0, 1, length_of},
    {"&5", 0, 5, length_of}, {"&130", 0, 130, length_of}, {"&INT_MAX", 0, INT_MAX, length_of},
    {"&-1", 0, -1, length_of}, BAD_POINTERS, {0},
};

static const struct value requests[] = {
    NUMBER(FIONREAD), NUMBER_WITH(SIOCOUTQ, OPAQUE), NUMBER_WITH(SIOCOUTQNSD, OPAQUE),
    NUMBER(SIOCATMARK), NUMBER_WITH(FIONBIO, CHANGES), NUMBER_WITH(FIOASYNC, CHANGES | ESCAPES),
    NUMBER(FIONREAD + UPPER_HALF), NUMBER(0), {0},
};

static const struct value modes[] = {
    NUMBER(O_NONBLOCK), NUMBER(0), NUMBER(O_DIRECT), NUMBER(O_ASYNC | O_DIRECT),
    NUMBER_WITH(O_ASYNC, ESCAPES), NUMBER(UPPER_HALF), NUMBER(INT_MIN), NUMBER(-1), {0},
};

static const struct value creation_flags[] = {
    NUMBER(0), NUMBER(O_CLOEXEC), NUMBER(O_NONBLOCK), NUMBER(UNKNOWN_BIT), NUMBER(-1), {0},
};

static const struct value copies[] = {
    NUMBER(UNUSED_FD + 1), SUBJECT, NUMBER(-1), NUMBER(1024), NUMBER(INT_MAX), {0},
};

static const struct signature connecting[] = {
    {BOTH(connect), CHANGES, {sockets, targets, address_lengths}, .pivot = 1},
    {BOTH(bind), CHANGES, {sockets, own_addresses, address_lengths}},
    {BOTH(accept), CHANGES | GIVES_FD, {sockets, addresses, rooms}},
    {BOTH(accept4), CHANGES | GIVES_FD, {sockets, addresses, rooms, creation_flags}},
    {BOTH(getsockname), 0, {sockets, addresses, rooms}},
    {BOTH(getpeername), 0, {sockets, addresses, rooms}},
    {BOTH(shutdown), SPOILS | SENDS,
     {sockets, ONE_OF(NUMBER(SHUT_WR), NUMBER(SHUT_RD), NUMBER_WITH(SHUT_RDWR, ESCAPES), NUMBER(3),
                      NUMBER(-1), NUMBER(INT_MIN), NUMBER(UPPER_HALF))}},
    {BOTH(socket), STATELESS | GIVES_FD,
     {ONE_OF(NUMBER(AF_INET), NUMBER(0), NUMBER(-1), NUMBER(INT_MAX)),
      ONE_OF(NUMBER(SOCK_STREAM), NUMBER(0), NUMBER(SOCK_STREAM | UNKNOWN_BIT), NUMBER(-1)),
      ONE_OF(NUMBER(0), NUMBER(IPPROTO_UDP), NUMBER(-1), NUMBER(INT_MAX))}},
    {0},
};

static const struct signature setting[] = {
    {BOTH(setsockopt), 0,
     {sockets, NULL, settable, option_values, option_lengths}, 2, split_option},
    {0},
};

static const struct signature asking[] = {
    {BOTH(getsockopt), 0, {sockets, NULL, gettable, ONE_OF(AT(option), BAD_POINTERS), option_rooms},
     2, split_option},
    {BOTH(ioctl), 0,
     {sockets, requests, ONE_OF(WORDS(1, 0), WORDS(0, 0), BAD_POINTERS)}, .pivot = 1},
    {0},
};

static const struct signature copying[] = {
    {BOTH(fcntl), CHANGES, {sockets, ONLY(F_SETFL), modes}},
    {BOTH(fcntl), 0, {sockets, ONE_OF(NUMBER(F_GETFL), NUMBER(-1), NUMBER(INT_MAX)), modes}},
    {BOTH(fcntl), GIVES_FD,
     {sockets, ONE_OF(NUMBER(F_DUPFD), NUMBER(F_DUPFD_CLOEXEC)),
      ONE_OF(NUMBER(0), NUMBER(-1), NUMBER(1024), NUMBER(INT_MAX), NUMBER(UPPER_HALF))}},
    {BOTH(dup), GIVES_FD, {sockets}},
    {LIBC(dup2), GIVES_FD, {sockets, copies}},
    {BOTH(dup3), GIVES_FD, {sockets, copies, creation_flags}},
    {LIBC(closefrom), STATELESS | GIVES_NOTHING, {ONLY(INT_MAX)}},
    {BOTH(close), STATELESS, {ONE_OF(NO_FDS)}},
    {BOTH(close_range), STATELESS,
     {ONE_OF(NUMBER(INT_MAX), NUMBER(UINT_MAX)),
      ONE_OF(NUMBER(UINT_MAX), NUMBER(0), NUMBER(INT_MAX)),
      ONE_OF(NUMBER(0), NUMBER(CLOSE_RANGE_CLOEXEC), NUMBER(-1))}},
    {BOTH(close_range), STATELESS,
     {ONE_OF(SUBJECT), ONE_OF(SUBJECT, NUMBER(0)), ONE_OF(NUMBER(1), NUMBER(-1), NUMBER(INT_MIN))}},
    {0},
};
/* clang-format on */

COMPARISON(odd_connections, SLOW, connecting)
COMPARISON(odd_options_set, SLOW, setting)
COMPARISON(odd_questions, SLOW, asking)
COMPARISON(odd_descriptors, SLOW, copying)
