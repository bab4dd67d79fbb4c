/* Odd arguments to the calls that move bytes. */
#include "tests/conformance/arguments/arguments.h"

#include <sys/eventfd.h>

#define READS (RECEIVES | GIVES_LONG)
#define WRITES (SENDS | GIVES_LONG)
#define IN_DATA 1 /* as a base in PIECES(): the next part of the ordinary buffer */
#define IN_HOLE 2

static long pieces_of(const struct twin *twin, long table)
{
    const long *given = (const long *)table;

    for (size_t i = 0; i < 2; i++) {
        const long base = given[2 * i];

        memory->pieces[i].iov_base = base == IN_DATA   ? memory->data + 64 * i
                                     : base == IN_HOLE ? (void *)unmapped(twin, 0)
                                                       : (void *)base;
        memory->pieces[i].iov_len = (size_t)given[2 * i + 1];
    }
    return (long)memory->pieces;
}

static long control_of(const struct twin *twin, long table)
{
    const long *given = (const long *)table;
    struct cmsghdr *header = (struct cmsghdr *)memory->control;

    (void)twin;
    *header = (struct cmsghdr){
        .cmsg_len = (size_t)given[0], .cmsg_level = (int)given[1], .cmsg_type = (int)given[2]};
    memcpy(CMSG_DATA(header), &(int){-1}, sizeof(int));
    return (long)header;
}

/* The second message may be the odd one, and the third always has too many pieces. */
static void assemble_messages(long *arguments)
{
    static struct iovec ordinary;
    const long *a = arguments + 6;

    ordinary = (struct iovec){memory->data + 1000, 30};
    for (size_t i = 0; i < COUNT_OF(memory->messages); i++)
        memory->messages[i].msg_hdr =
            (struct msghdr){.msg_iov = &ordinary, .msg_iovlen = i < 2 ? 1 : IOV_MAX + 1};
    memory->messages[a[6]].msg_hdr = (struct msghdr){
        .msg_iov = (void *)a[0],
        .msg_iovlen = (size_t)a[1],
        .msg_name = (void *)a[2],
        .msg_namelen = (socklen_t)a[3],
        .msg_control = (void *)a[4],
        .msg_controllen = (size_t)a[5],
        .msg_flags = -1 & ~MSG_EOR,
    };
}

static long file_of(const struct twin *twin, long flags)
{
    const int file = (int)for_this_call(MUST(memfd_create("source", 0)));
    char path[32];

    (void)twin;
    EQUAL(pwrite(file, memory->data, LOAD, 0), LOAD);
    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    return for_this_call(MUST(open(path, (int)flags)));
}

/* A file system that has no O_DIRECT makes this one more bad descriptor. */
static long direct_file(const struct twin *twin, long unused)
{
    (void)twin;
    (void)unused;
    return for_this_call(open("/proc/self/exe", O_RDONLY | O_DIRECT));
}

static long file_at(const struct twin *twin, long path)
{
    (void)twin;
    return for_this_call(MUST(open((const char *)path, O_RDONLY)));
}

static long pipe_end(const struct twin *twin, long end)
{
    int ends[2];

    (void)twin;
    MUST(pipe2(ends, O_NONBLOCK));
    for_this_call(ends[0]);
    for_this_call(ends[1]);
    EQUAL(write(ends[1], memory->data, 200), 200);
    return ends[end];
}

static long event_counter(const struct twin *twin, long count)
{
    (void)twin;
    return for_this_call(MUST(eventfd((unsigned)count, EFD_NONBLOCK)));
}

static long appending_subject(const struct twin *twin, long unused)
{
    (void)unused;
    MUST(twin->fcntl(twin->fd, F_SETFL, O_NONBLOCK | O_APPEND));
    return twin->fd;
}

static long offset_of(const struct twin *twin, long offset)
{
    (void)twin;
    memory->offset = offset;
    return (long)&memory->offset;
}

/* clang-format off */
#define PIECES(traits, ...) \
    {"{" #__VA_ARGS__ "}", traits, (long)(const long[]){__VA_ARGS__}, pieces_of}
#define CONTROL(...) \
    {"cmsg{" #__VA_ARGS__ "}", ESCAPES, (long)(const long[]){__VA_ARGS__}, control_of}
#define PATH(path) {path, 0, (long)(path), file_at}
#define OFFSET(offset) {"&" #offset, 0, offset, offset_of}

static const struct value buffers[] = {
    AT(data), NUMBER(NULL), {"(void *)16", 0, 16, NULL}, UNMAPPED(UNSHIFTED), {0},
};

static const struct value sizes[] = {
    NUMBER(100), NUMBER(0), NUMBER(1), NUMBER(INT_MAX), NUMBER(UPPER_HALF), NUMBER(SSIZE_MAX),
    NUMBER(SIZE_MAX), {0},
};

static const struct value vectors[] = {
    PIECES(0, IN_DATA, 40, IN_DATA, 60), PIECES(0, IN_DATA, 0, IN_DATA, 0),
    PIECES(0, 0, 0, IN_DATA, 60), PIECES(0, IN_DATA, 40, 0, 0), PIECES(0, 0, 40, IN_DATA, 60),
    PIECES(0, IN_DATA, 40, 0, 60), PIECES(0, 16, 40, IN_DATA, 60),
    PIECES(UNSHIFTED, IN_HOLE, 40, IN_DATA, 60), PIECES(0, IN_DATA, 40, IN_DATA, INT_MAX),
    PIECES(0, IN_DATA, 40, IN_DATA, SSIZE_MAX), PIECES(0, IN_DATA, 40, IN_DATA, -1),
    PIECES(0, IN_DATA, SSIZE_MAX, IN_DATA, SSIZE_MAX), NOWHERE, FIRST_PAGE(0), {0},
};

static const struct value piece_counts[] = {
    NUMBER(2), NUMBER(0), NUMBER(1), NUMBER(IOV_MAX), NUMBER(IOV_MAX + 1),
    NUMBER_WITH(INT_MAX, UNREADABLE), NUMBER_WITH(-1, UNREADABLE), {0},
};

static const struct value positions[] = {
    NUMBER(-1), NUMBER(0), NUMBER(-2), NUMBER(LONG_MAX), {0},
};

static const struct value vector_flags[] = {
    NUMBER(0), NUMBER(RWF_NOWAIT), NUMBER(RWF_HIPRI), NUMBER(RWF_SYNC), NUMBER(RWF_APPEND),
    NUMBER(0x20), NUMBER(0x40), NUMBER(0x80), NUMBER(0x100), NUMBER(UNKNOWN_BIT), NUMBER(-1), {0},
};

/* INT_MIN is the kernel's own MSG_CMSG_COMPAT, and 0x2000000 is MSG_SOCK_DEVMEM. */
static const struct value receive_flags[] = {
    NUMBER(0), NUMBER(MSG_DONTWAIT), NUMBER(MSG_PEEK), NUMBER(MSG_TRUNC), NUMBER(MSG_WAITALL),
    NUMBER(MSG_PEEK | MSG_TRUNC), NUMBER(MSG_PEEK | MSG_WAITALL), NUMBER(MSG_OOB),
    NUMBER(MSG_ERRQUEUE), NUMBER(MSG_CMSG_CLOEXEC), NUMBER(MSG_WAITFORONE), NUMBER(MSG_CTRUNC),
    NUMBER(0x2000000), NUMBER(UNKNOWN_BIT), NUMBER(INT_MIN), NUMBER(-1), {0},
};

static const struct value send_flags[] = {
    NUMBER(0), NUMBER(MSG_NOSIGNAL), NUMBER(MSG_MORE), NUMBER(MSG_EOR), NUMBER(MSG_PEEK),
    NUMBER(MSG_TRUNC), NUMBER(MSG_ZEROCOPY), NUMBER(MSG_ERRQUEUE),
    NUMBER_WITH(MSG_OOB, CHANGES | ESCAPES), NUMBER_WITH(MSG_FASTOPEN, CHANGES),
    NUMBER(UNKNOWN_BIT), NUMBER(INT_MIN), NUMBER_WITH(-1, CHANGES), {0},
};

static const struct value messages[] = {AT(messages), NOWHERE, FIRST_PAGE(0), {0}};

static const struct value message_counts[] = {
    NUMBER(2), NUMBER(0), NUMBER(1), NUMBER(3), NUMBER_WITH(IOV_MAX + 1, UNREADABLE),
    NUMBER_WITH(UINT_MAX, UNREADABLE), {0},
};

static const struct value receive_times[] = {
    NUMBER(NULL), TIME(0, 0, 0), TIME(1000, 0, 0), TIME(LONG_MAX, 0, 0), TIME(-1, 0, 0),
    TIME(0, -1, 0), TIME(0, 1000000000, 0), FIRST_PAGE(0), {0},
};

static const struct value controls[] = {
    AT(control), CONTROL(CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS),
    CONTROL(CMSG_LEN(4), SOL_SOCKET, 999),
    CONTROL(CMSG_LEN(4), 999, 1), CONTROL(1, SOL_SOCKET, SCM_RIGHTS),
    CONTROL(-1, SOL_SOCKET, SCM_RIGHTS), NOWHERE, FIRST_PAGE(0), {0},
};

static const struct value control_lengths[] = {
    NUMBER(0), NUMBER_WITH(1, ESCAPES), NUMBER_WITH(CMSG_SPACE(4), ESCAPES),
    NUMBER_WITH(INT_MAX, UNREADABLE), NUMBER_WITH(SIZE_MAX, UNREADABLE), {0},
};

#define MESSAGE_PARTS \
    [6] = vectors, piece_counts, addresses, address_lengths, controls, control_lengths
#define WHICH_MESSAGE ONE_OF(NUMBER(0), NUMBER(1))

static const struct value sources[] = {
    {"file", 0, O_RDONLY, file_of}, {"write-only file", 0, O_WRONLY, file_of},
    {"O_PATH file", 0, O_PATH, file_of}, {"O_DIRECT file", 0, 0, direct_file}, PATH("/"),
    PATH("/dev/null"), PATH("/dev/zero"), PATH("/proc/version"), PATH("/proc/self/cmdline"),
    {"pipe", 0, 0, pipe_end}, {"eventfd", 0, 1, event_counter}, {"socket", ESCAPES, 0, subject},
    NUMBER(-1), NUMBER(UNUSED_FD), {0},
};

static const struct value sinks[] = {
    SUBJECT, {"O_APPEND socket", SPOILS, 0, appending_subject}, {"pipe", 0, 1, pipe_end},
    NUMBER(-1), {0},
};

static const struct value offsets[] = {
    NUMBER(NULL), OFFSET(0), OFFSET(7), OFFSET(LOAD), OFFSET(-1), OFFSET(LONG_MAX), FIRST_PAGE(0),
    UNMAPPED(UNSHIFTED), {0},
};

static const struct value file_sizes[] = {
    NUMBER(100), NUMBER(0), NUMBER(4096), NUMBER(SSIZE_MAX), NUMBER(SIZE_MAX), {0},
};

/* Some kernels cut the last one down to the pipe's room before they judge it. */
static const struct value sizes_from_socket[] = {
    NUMBER(100), NUMBER(0), NUMBER(4096), NUMBER(SSIZE_MAX), NUMBER_WITH(SIZE_MAX, LEAVES), {0},
};

static const struct value splice_offsets[] = {NUMBER(NULL), OFFSET(0), FIRST_PAGE(0), {0}};
static const struct value splice_flags[] = {NUMBER(0), NUMBER(SPLICE_F_MORE), NUMBER(-1), {0}};

static const struct signature reading[] = {
    {BOTH(read), READS, {sockets, buffers, sizes}},
    {LIBC(__read_chk), READS, {sockets, buffers, sizes, ONLY(SIZE_MAX)}},
    {BOTH(readv), READS, {sockets, vectors, piece_counts}},
    {LIBC(preadv2), READS, {sockets, vectors, piece_counts, positions, vector_flags}},
    {BOTH(preadv2), READS | RAW, {sockets, vectors, piece_counts, positions, NULL, vector_flags}},
    {0},
};

static const struct signature receiving[] = {
    {LIBC(recv), READS, {sockets, buffers, sizes, receive_flags}},
    {LIBC(__recv_chk), READS, {sockets, buffers, sizes, ONLY(SIZE_MAX), receive_flags}},
    {LIBC(__recvfrom_chk), READS | STATELESS,
     {sockets, buffers, sizes, ONLY(SIZE_MAX), receive_flags, addresses, rooms}},
    {BOTH(recvfrom), READS, {sockets, buffers, sizes, receive_flags, addresses, rooms}},
    {0},
};

static const struct signature receiving_messages[] = {
    {BOTH(recvmsg), READS, {sockets, messages, receive_flags, MESSAGE_PARTS},
     .assemble = assemble_messages},
    {BOTH(recvmmsg), RECEIVES,
     {sockets, messages, message_counts, receive_flags, receive_times, MESSAGE_PARTS,
      WHICH_MESSAGE},
     .assemble = assemble_messages},
    {0},
};

static const struct signature writing[] = {
    {BOTH(write), WRITES, {sockets, buffers, sizes}},
    {BOTH(writev), WRITES, {sockets, vectors, piece_counts}},
    {LIBC(pwritev2), WRITES, {sockets, vectors, piece_counts, positions, vector_flags}},
    {BOTH(pwritev2), WRITES | RAW, {sockets, vectors, piece_counts, positions, NULL, vector_flags}},
    {LIBC(send), WRITES, {sockets, buffers, sizes, send_flags}},
    {BOTH(sendto), WRITES, {sockets, buffers, sizes, send_flags, addresses, address_lengths}},
    {0},
};

static const struct signature sending_messages[] = {
    {BOTH(sendmsg), WRITES, {sockets, messages, send_flags, MESSAGE_PARTS}, 11, assemble_messages},
    {BOTH(sendmmsg), SENDS,
     {sockets, messages, message_counts, send_flags, MESSAGE_PARTS, WHICH_MESSAGE},
     .assemble = assemble_messages},
    {0},
};

static const struct signature sending_files[] = {
    {BOTH(sendfile), WRITES, {sinks, sources, offsets, file_sizes}, .pivot = 1},
    {0},
};

static const struct signature splicing[] = {
    {BOTH(splice), WRITES | ESCAPES,
     {ONE_OF({"pipe", 0, 0, pipe_end}, {"file", 0, O_RDONLY, file_of}, SUBJECT, NUMBER(-1)),
      splice_offsets, sockets, splice_offsets, file_sizes, splice_flags}},
    {BOTH(splice), GIVES_LONG | ESCAPES,
     {sockets, splice_offsets,
      ONE_OF({"pipe", 0, 1, pipe_end}, {"pipe's other end", 0, 0, pipe_end}, NUMBER(-1)),
      splice_offsets, sizes_from_socket, splice_flags}},
    {0},
};
/* clang-format on */

COMPARISON(odd_reads, SLOW, reading)
COMPARISON(odd_receives, 0, receiving)
COMPARISON(odd_messages_received, SLOW, receiving_messages)
COMPARISON(odd_writes, SLOW, writing)
COMPARISON(odd_messages_sent, SLOW, sending_messages)
COMPARISON(odd_files_sent, SLOW, sending_files)
COMPARISON(odd_splices, SLOW, splicing)
