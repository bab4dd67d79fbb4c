/* What is not a TCP connection passes straight through, in a process that also has a link. */
#include "tests/conformance/conformance.h"

#include <sys/eventfd.h>

#define ROUNDS 20

static void expect_unknown_to_shunt(int fd)
{
    struct record record;
    socklen_t length = sizeof(record);

    EQUAL(getsockopt(fd, SOL_SHUNT, SHUNT_RECORD, &record, &length), -1);
}

/* Often enough to count as busy. With datagrams, a read also shows that boundaries are kept. */
static void pass_every_way(int from, int to)
{
    const struct pair p = new_pair();

    p.near->fd = from;
    p.far->fd = to;
    p.near->settled = p.far->settled = true;
    for (int round = 0; round < ROUNDS; round++) {
        EACH (writer, writers) {
            EQUAL(write_by(p.near, writer - writers), FEW);
            EQUAL(recv_once(p.far, 2 * FEW, 0), FEW);
        }
        EACH (reader, readers) {
            put(p.near, FEW);
            EQUAL(await_input_by(p.far, 0), 1);
            EQUAL(read_by(p.far, reader - readers), FEW);
        }
    }
    expect_unknown_to_shunt(from);
    expect_unknown_to_shunt(to);
}

CASE(udp, 0)
{
    const struct pair p = warm_pair();
    union endpoint address = options.address;
    socklen_t length = sizeof(address);
    const int receiver = MUST(socket(address.any.sa_family, SOCK_DGRAM, 0));
    const int sender = MUST(socket(address.any.sa_family, SOCK_DGRAM, 0));
    char byte;

    MUST(bind(receiver, &address.any, length));
    MUST(getsockname(receiver, &address.any, &length));
    MUST(connect(sender, &address.any, length));
    pass_every_way(sender, receiver);
    EQUAL(send(sender, "abc", 3, 0), 3);
    EQUAL(recv(receiver, &byte, 1, MSG_TRUNC), 3);
    exchange(p);
}

CASE(unix_sockets, 0)
{
    const struct pair p = warm_pair();
    static const int types[] = {SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET};

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        int fds[2];

        MUST(socketpair(AF_UNIX, types[i], 0, fds));
        pass_every_way(fds[0], fds[1]);
    }
    exchange(p);
}

CASE(files_and_pipes, 0)
{
    const struct pair p = warm_pair();
    const int file = MUST(memfd_create("file", 0));
    const int counter = MUST(eventfd(0, 0));
    int pipe_fds[2];
    char bytes[8];
    eventfd_t count;

    MUST(pipe(pipe_fds));
    for (int i = 0; i < 100; i++) {
        EQUAL(write(file, "12345678", 8), 8);
        EQUAL(write(pipe_fds[1], "1234", 4), 4);
        EQUAL(read(pipe_fds[0], bytes, 8), 4);
        MUST(eventfd_write(counter, 2));
    }
    EQUAL(lseek(file, 796, SEEK_SET), 796);
    EQUAL(read(file, bytes, 8), 4);
    EQUAL(memcmp(bytes, "5678", 4), 0);
    EQUAL(read(counter, &count, sizeof(count)), sizeof(count));
    EQUAL(count, 200);
    FAILS(send(file, "x", 1, 0), ENOTSOCK);
    FAILS(read(pipe_fds[1], bytes, 1), EBADF);
    exchange(p);
}

CASE(bad_descriptors, 0)
{
    const struct pair p = warm_pair();
    static const int bad[] = {-1, INT32_MIN, UNUSED_FD, INT32_MAX};
    char byte = 0;

    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        EACH (reader, readers)
            FAILS(reader->call(bad[i], &byte, 1), EBADF);
        EACH (writer, writers)
            FAILS(writer->call(bad[i], &byte, 1), EBADF);
        FAILS(close(bad[i]), EBADF);
        FAILS(shutdown(bad[i], SHUT_WR), EBADF);
        FAILS(fcntl(bad[i], F_SETFL, O_NONBLOCK), EBADF);
    }
    exchange(p);
}
