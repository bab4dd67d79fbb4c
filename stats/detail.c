#include "stats/detail.h"

#include "base/compiler.h"

#include <errno.h>
#include <linux/tls.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define FIRST (DETAIL_LAST_PLAIN + 1)

/* An option's number has the index of its level above its name. */
#define NAME_BITS 10
#define UNKNOWN_NAME ((1U << NAME_BITS) - 1)

_Static_assert((int)REASON_COUNT <= FIRST, "each reason is also a detail");

/* No table here holds a pointer, which every program would pay to relocate. */
#define X(name, reason, text) REASON_##reason,
static const uint8_t reasons[] = {DETAILS(X)};
#undef X

#define X(name, reason, text) text "\0"
static const char texts[] = DETAILS(X);
#undef X

/* clang-format off */
#define NAMED(name) {name, #name}
static const struct {
    int number;
    char text[16];
} levels[] = {
    NAMED(SOL_SOCKET), NAMED(IPPROTO_TCP), NAMED(IPPROTO_IP), NAMED(IPPROTO_IPV6), NAMED(SOL_TLS),
};

#define OPTION(level, name) {level, name, #name}
#define OPTION_OF_TIME(name) {SOL_SOCKET, name##_OLD, #name}, {SOL_SOCKET, name##_NEW, #name}
static const struct {
    int level;
    unsigned name;
    char text[24];
} options[] = {
    OPTION_OF_TIME(SO_TIMESTAMP), OPTION_OF_TIME(SO_TIMESTAMPNS), OPTION_OF_TIME(SO_TIMESTAMPING),
    OPTION(SOL_SOCKET, SO_RCVLOWAT), OPTION(SOL_SOCKET, SO_RXQ_OVFL),
    OPTION(SOL_SOCKET, SO_PEEK_OFF), OPTION(SOL_SOCKET, SO_MAX_PACING_RATE),
    OPTION(SOL_SOCKET, SO_ATTACH_FILTER), OPTION(SOL_SOCKET, SO_ATTACH_BPF),
    OPTION(SOL_SOCKET, SO_MARK), OPTION(SOL_SOCKET, SO_BINDTODEVICE),
    OPTION(SOL_SOCKET, SO_BINDTOIFINDEX),
    OPTION(IPPROTO_TCP, TCP_ULP), OPTION(IPPROTO_TCP, TCP_REPAIR), OPTION(IPPROTO_TCP, TCP_MD5SIG),
    OPTION(IPPROTO_TCP, TCP_MD5SIG_EXT), OPTION(IPPROTO_TCP, TCP_FASTOPEN_CONNECT),
    OPTION(IPPROTO_IP, IP_OPTIONS), OPTION(IPPROTO_IP, IP_MINTTL),
    OPTION(IPPROTO_IP, IP_XFRM_POLICY), OPTION(IPPROTO_IP, IP_IPSEC_POLICY),
    OPTION(IPPROTO_IPV6, IPV6_XFRM_POLICY), OPTION(IPPROTO_IPV6, IPV6_IPSEC_POLICY),
    OPTION(SOL_TLS, TLS_TX), OPTION(SOL_TLS, TLS_RX),
};
/* clang-format on */

static unsigned number_of(enum detail detail)
{
    return (unsigned)detail % DETAIL_FAR;
}

enum reason detail_reason(enum detail detail)
{
    const unsigned number = number_of(detail);

    if (number >= DETAIL_OPTION)
        return REASON_ESCAPE;
    if (number >= FIRST && number < DETAIL_END)
        return (enum reason)reasons[number - FIRST];
    return number < REASON_COUNT ? (enum reason)number : REASON_NONE;
}

enum detail detail_within(enum reason reason, enum detail detail)
{
    if (reason == REASON_NONE)
        return DETAIL_NONE;
    return detail_reason(detail) == reason ? detail : (enum detail)(reason | (detail & DETAIL_FAR));
}

enum detail detail_heard(enum reason reason, uint64_t number)
{
    return detail_within(reason, (enum detail)((uint16_t)number ^ DETAIL_FAR));
}

enum detail detail_of_error(int error, enum detail refused)
{
    if (error == EMFILE || error == ENFILE)
        return DETAIL_DESCRIPTOR_LIMIT;
    return error == ENOMEM || error == ENOBUFS ? DETAIL_NO_MEMORY : refused;
}

enum detail detail_of_option(int level, int name)
{
    unsigned index = 0;

    while (index < COUNT_OF(levels) && levels[index].number != level)
        index++;
    return (enum detail)(DETAIL_OPTION | index << NAME_BITS |
                         min_size((unsigned)name, UNKNOWN_NAME));
}

static void format_option(const char *end, unsigned number, char text[DETAIL_TEXT_SIZE])
{
    const unsigned index = (number - DETAIL_OPTION) >> NAME_BITS;
    const unsigned name = number & UNKNOWN_NAME;

    if (index >= COUNT_OF(levels) || name == UNKNOWN_NAME) {
        snprintf(text, DETAIL_TEXT_SIZE, "%s: setsockopt() of an unknown option", end);
        return;
    }
    snprintf(text, DETAIL_TEXT_SIZE, "%s: setsockopt(%s, %u)", end, levels[index].text, name);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (options[i].level == levels[index].number && options[i].name == name)
            snprintf(text, DETAIL_TEXT_SIZE, "%s: setsockopt(%s)", end, options[i].text);
}

/* Some reasons have one cause, or one that needs no number of its own. */
static const char *plain_text(enum reason reason)
{
    switch (reason) {
    case REASON_CONFIG:
        return "`shunt check` names the line or the variable";
    case REASON_NO_LIBRARY:
        return "dlopen() of librdmacm.so.1, libibverbs.so.1 or their drivers";
    case REASON_NO_DEVICE:
        return "rdma_cm has no usable device for the local address";
    case REASON_MEMLOCK:
        return "RLIMIT_MEMLOCK";
    case REASON_VERSION:
        return "the handshakes are of different versions";
    case REASON_LINK_FAILED:
        return "the RDMA peer disconnected, failed, or was silent for link_timeout_ms";
    case REASON_PROTOCOL:
        return "it got a malformed or out-of-turn message";
    default:
        return reason_text(reason);
    }
}

static const char *text_of(unsigned number)
{
    const char *text = texts;

    if (number < FIRST || number >= DETAIL_END)
        return plain_text((enum reason)number);
    for (; number > FIRST; number--)
        text += strlen(text) + 1;
    return text;
}

const char *detail_format(enum detail detail, char text[DETAIL_TEXT_SIZE])
{
    const char *const end = detail & DETAIL_FAR ? "other end" : "this end";
    const unsigned number = number_of(detail);

    if (number == DETAIL_NONE)
        return NULL;
    if (number >= DETAIL_OPTION)
        format_option(end, number, text);
    else
        snprintf(text, DETAIL_TEXT_SIZE, "%s: %s", end, text_of(number));
    return text;
}
