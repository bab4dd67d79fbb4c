/*
 * old_kernel COMMAND...: runs a command, and its children, with the answers of Linux 4.18 to the
 * calls, flags and options that are newer. uname() gives a release before that, too.
 */
#include "base/compiler.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#define ANY UINT32_MAX

/* From `least` to `most`, in the low half of the argument with that index. */
struct range {
    unsigned argument;
    uint32_t least, most;
};

struct refusal {
    uint32_t first_call, last_call;
    struct range ranges[2];
    int error;
};

#define CALL(name) SYS_##name, SYS_##name
#define IS(argument, value)    \
    {                          \
        argument, value, value \
    }
#define ABOVE(argument, value)     \
    {                              \
        argument, (value) + 1, ANY \
    }
#define ALWAYS    \
    {             \
        0, 0, ANY \
    }

static const struct refusal refusals[] = {
    {SYS_pidfd_send_signal, SYS_pidfd_open - 1, {ALWAYS, ALWAYS}, ENOSYS},
    /* The conformance cases watch their own processes, and pass a flag. */
    {CALL(pidfd_open), {IS(1, 0), ALWAYS}, ENOSYS},
    {SYS_pidfd_open + 1, ANY, {ALWAYS, ALWAYS}, ENOSYS},
    {CALL(getsockopt), {IS(1, SOL_SOCKET), ABOVE(2, SO_TXTIME)}, ENOPROTOOPT},
    {CALL(setsockopt), {IS(1, SOL_SOCKET), ABOVE(2, SO_TXTIME)}, ENOPROTOOPT},
    {CALL(getsockopt), {IS(1, IPPROTO_TCP), ABOVE(2, TCP_INQ)}, ENOPROTOOPT},
    {CALL(setsockopt), {IS(1, IPPROTO_TCP), ABOVE(2, TCP_INQ)}, ENOPROTOOPT},
    /* Only some regular files take RWF_NOWAIT there. */
    {CALL(preadv2), {{5, RWF_NOWAIT, RWF_APPEND - 1}, ALWAYS}, EOPNOTSUPP},
    {CALL(pwritev2), {{5, RWF_NOWAIT, RWF_APPEND - 1}, ALWAYS}, EOPNOTSUPP},
    {CALL(preadv2), {{5, RWF_NOWAIT | RWF_APPEND, ANY}, ALWAYS}, EOPNOTSUPP},
    {CALL(pwritev2), {{5, RWF_NOWAIT | RWF_APPEND, ANY}, ALWAYS}, EOPNOTSUPP},
    {CALL(madvise), {ABOVE(2, MADV_KEEPONFORK), ALWAYS}, EINVAL},
    {CALL(memfd_create), {{1, 2 * MFD_HUGETLB, UINT16_MAX}, ALWAYS}, EINVAL},
    /* libibverbs asks here whether a child gets copies of pinned pages. */
    {CALL(socket), {IS(0, AF_NETLINK), IS(2, NETLINK_RDMA)}, EPROTONOSUPPORT},
};

#define RANGE_LENGTH 3
#define REFUSAL_LENGTH (3 * RANGE_LENGTH + 1)

/* Skips `rest` more instructions unless the word at `offset` is in the range. */
static struct sock_filter *require(struct sock_filter *at, uint32_t offset, uint32_t least,
                                   uint32_t most, uint8_t rest)
{
    *at++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset);
    *at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, least, 0, rest + 1);
    *at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, most, rest, 0);
    return at;
}

static struct sock_filter *refuse(struct sock_filter *at, const struct refusal *refusal)
{
    uint8_t rest = REFUSAL_LENGTH - RANGE_LENGTH;

    at = require(at, offsetof(struct seccomp_data, nr), refusal->first_call, refusal->last_call,
                 rest);
    for (size_t i = 0; i < COUNT_OF(refusal->ranges); i++) {
        const struct range *range = &refusal->ranges[i];

        rest -= RANGE_LENGTH;
        at = require(at, offsetof(struct seccomp_data, args) + range->argument * sizeof(uint64_t),
                     range->least, range->most, rest);
    }
    *at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | refusal->error);
    return at;
}

int main(int argc, char **argv)
{
    struct sock_filter filter[COUNT_OF(refusals) * REFUSAL_LENGTH + 1];
    struct sock_filter *at = filter;

    if (argc < 2) {
        (void)fprintf(stderr, "usage: %s COMMAND...\n", argv[0]);
        return 2;
    }
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        at = refuse(at, &refusals[i]);
    *at = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    if (personality(UNAME26) >= 0 && prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
              &(struct sock_fprog){COUNT_OF(filter), filter}) == 0)
        execvp(argv[1], argv + 1);
    perror(argv[1]);
    return 1;
}
