/* Why a connection stayed on TCP or went back to it. Numbers cross channels: only append. */
#pragma once

#define REASONS(X)                                                                                \
    X(SHORT, "short", "it has not been busy for long enough")                                     \
    X(RULE, "rule", "a rule or the carriers setting keeps it on TCP")                             \
    X(CONFIG, "config", "the configuration has an error")                                         \
    X(NO_LIBRARY, "no-library", "librdmacm or libibverbs is not installed")                       \
    X(NO_DEVICE, "no-device", "no RDMA device serves its address")                                \
    X(NO_PEER, "no-peer", "no Shunt answered at the other end")                                   \
    X(MEMLOCK, "memlock", "the limit on locked memory is used up")                                \
    X(RESOURCES, "resources", "descriptors, memory, threads or queue pairs ran out")              \
    X(VERSION, "version", "the other end runs a Shunt that this one cannot talk to")              \
    X(UNPROVEN, "unproven", "what answered could not prove that it is the TCP peer")              \
    X(ESCAPE, "escape", "the socket was passed on, or used in a way that only the kernel serves") \
    X(FORK, "fork", "more than one process uses the socket")                                      \
    X(SANDBOX, "sandbox", "a program changed its credentials, namespaces or seccomp filter")      \
    X(STALL, "stall", "the window stayed full, and the kernel's buffers are deeper")              \
    X(LINK_FAILED, "link-failed", "the link died, or the other end was killed")                   \
    X(PROTOCOL, "protocol", "the other end sent a malformed or out-of-turn message")              \
    X(TIMEOUT, "timeout", "going back to TCP took too long, so the connection was reset")         \
    X(HIDDEN_IO, "hidden-io", "bytes lay unread, or it is used in a way that Shunt cannot see")   \
    X(ENCRYPTED, "encrypted", "the kernel encrypts or tunnels it, which RDMA would bypass")       \
    X(SLOWER, "slower", "the link did far worse than TCP had")                                    \
    X(LATE, "late", "it was ready to shift, but ended first")

enum reason {
    REASON_NONE,
#define X(name, word, text) REASON_##name,
    REASONS(X)
#undef X
    REASON_COUNT
};

/* Both give NULL for REASON_NONE, and something printable for any other number. */
const char *reason_word(enum reason reason);
const char *reason_text(enum reason reason);
