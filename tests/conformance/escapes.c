/* Uses of a socket that only the kernel serves, with unread bytes waiting at both ends. */
#include "tests/conformance/conformance.h"

#include <execinfo.h>
#include <linux/net_tstamp.h>
#include <linux/tls.h>
#include <sys/sendfile.h>

#define UNREAD 30000

static struct pair loaded_pair(void)
{
    const struct pair p = warm_pair();

    deliver(p.near, UNREAD + 1);
    deliver(p.far, UNREAD + 2);
    get(p.far, 1);
    get(p.near, 2);
    expect_link(p.near);
    expect_link(p.far);
    return p;
}

static void expect_whole(struct pair p)
{
    exchange(p);
    expect_hand_back(p.far, REASON_ESCAPE);
    expect_hand_back(p.near, REASON_ESCAPE);
    for (int i = 0; i < 50; i++)
        exchange(p);
    EQUAL(record_of(p.near).sending_on, CARRIER_TCP);
    EQUAL(record_of(p.near).receiving_on, CARRIER_TCP);
    EQUAL(record_of(p.near).shifts, on_link());
    shut(p.near, SHUT_WR);
    get_eof(p.far);
}

static void read_all_by_stdio(struct end *end, FILE *stream)
{
    static char bytes[UNREAD];

    EQUAL(took(end, bytes, (ssize_t)fread(bytes, 1, UNREAD, stream)), UNREAD);
}

static void write_by_stdio(struct end *end, FILE *stream)
{
    char bytes[FEW];

    next_bytes(end, bytes, FEW);
    EQUAL(gave(end, (ssize_t)fwrite(bytes, 1, FEW, stream)), FEW);
    EQUAL(fflush(stream), 0);
}

CASE(by_fdopen, 0)
{
    const struct pair p = loaded_pair();
    FILE *stream = fdopen(dup(p.near->fd), "r+");

    CHECK(stream != NULL);
    read_all_by_stdio(p.near, stream);
    write_by_stdio(p.near, stream);
    EQUAL(fclose(stream), 0);
    expect_whole(p);
}

CASE(fclose_frees_the_number, 0)
{
    const struct pair p = loaded_pair();

    get_unread(p.near);
    EQUAL(fclose(fdopen(p.near->fd, "w")), 0);
    EQUAL(dup2(MUST(memfd_create("reused", 0)), p.near->fd), p.near->fd);
    EQUAL(write(p.near->fd, "file", 4), 4);
    get_eof(p.far);
    expect_hand_back(p.far, REASON_ESCAPE);
}

CASE(fdopen_after_the_writer_has_closed, 0)
{
    const struct pair p = loaded_pair();

    get_unread(p.far);
    close_end(p.far);
    await_event(p.near, POLLRDHUP);
    settle(p.near);

    FILE *stream = fdopen(p.near->fd, "r");

    read_all_by_stdio(p.near, stream);
    CHECK(fgetc(stream) == EOF && feof(stream));
    EQUAL(fclose(stream), 0);
}

int checked_dprintf(int fd, int flag, const char *format, ...) __asm__("__dprintf_chk");

CASE(by_dprintf, 0)
{
    for (int checked = 0; checked < 2; checked++) {
        const struct pair p = loaded_pair();
        char byte;

        next_bytes(p.near, &byte, 1);
        gave(p.near, checked ? checked_dprintf(p.near->fd, 1, "%c", byte)
                             : dprintf(p.near->fd, "%c", byte));
        EQUAL(unread(p.far), UNREAD + 1);
        expect_whole(p);
    }
}

CASE(by_backtrace_symbols_fd, 0)
{
    const struct pair p = loaded_pair();
    void *const frame = (void *)1;
    char text[sizeof "[0x1]\n"] = "";

    backtrace_symbols_fd(&frame, 1, p.near->fd);
    get_unread(p.far);
    EQUAL(recv(p.far->fd, text, sizeof text - 1, MSG_WAITALL), sizeof text - 1);
    CHECK(strcmp(text, "[0x1]\n") == 0);
    expect_whole(p);
}

CASE(onto_standard_input, 0)
{
    const struct pair p = loaded_pair();

    MUST(dup2(p.near->fd, STDIN_FILENO));
    read_all_by_stdio(p.near, stdin);
    expect_whole(p);
}

CASE(onto_standard_output, 0)
{
    const struct pair p = loaded_pair();

    MUST(close(STDOUT_FILENO));
    EQUAL(dup(p.near->fd), STDOUT_FILENO);
    write_by_stdio(p.near, stdout);
    expect_whole(p);
}

CASE(onto_standard_error, 0)
{
    const struct pair p = loaded_pair();
    const int saved = MUST(dup(STDERR_FILENO));

    MUST(dup3(p.near->fd, STDERR_FILENO, 0));
    write_by_stdio(p.near, stderr);
    MUST(dup2(saved, STDERR_FILENO));
    expect_whole(p);
}

static void read_through_pipe(struct end *end, bool by_sendfile)
{
    static char bytes[UNREAD];
    int pipe_fds[2];

    MUST(pipe(pipe_fds));

    const ssize_t moved = by_sendfile ? sendfile(pipe_fds[1], end->fd, NULL, UNREAD)
                                      : splice(end->fd, NULL, pipe_fds[1], NULL, UNREAD, 0);

    CHECK(moved > 0);
    EQUAL(took(end, bytes, read(pipe_fds[0], bytes, UNREAD)), moved);
}

CASE(by_splice_from_the_socket, 0)
{
    const struct pair p = loaded_pair();

    read_through_pipe(p.near, false);
    expect_whole(p);
}

CASE(by_sendfile_from_the_socket, 0)
{
    const struct pair p = loaded_pair();

    read_through_pipe(p.near, true);
    expect_whole(p);
}

CASE(by_splice_to_the_socket, 0)
{
    const struct pair p = loaded_pair();
    char bytes[FEW];
    int pipe_fds[2];

    MUST(pipe(pipe_fds));
    next_bytes(p.near, bytes, FEW);
    EQUAL(write(pipe_fds[1], bytes, FEW), FEW);
    EQUAL(gave(p.near, splice(pipe_fds[0], NULL, p.near->fd, NULL, FEW, 0)), FEW);
    expect_whole(p);
}

CASE(by_urgent_data, 0)
{
    const struct pair p = loaded_pair();
    char urgent = 0;

    EQUAL(send(p.near->fd, "!", 1, MSG_OOB), 1);
    await_event(p.far, POLLPRI);
    EQUAL(queued(p.far, SIOCATMARK), 0);
    get_unread(p.far);
    EQUAL(queued(p.far, SIOCATMARK), 1);
    EQUAL(recv(p.far->fd, &urgent, 1, MSG_OOB), 1);
    EQUAL(urgent, '!');
    expect_whole(p);
}

CASE(by_urgent_data_inline, 0)
{
    const struct pair p = loaded_pair();

    set_option(p.far->fd, SOL_SOCKET, SO_OOBINLINE, 1);
    EQUAL(send_once(p.near, 10, MSG_OOB), 10);
    expect_whole(p);
}

static void escape_by_option(int name, int value)
{
    const struct pair p = loaded_pair();

    set_option(p.near->fd, SOL_SOCKET, name, value);
    expect_whole(p);
}

CASE(by_zerocopy_send, 0)
{
    const struct pair p = loaded_pair();

    EQUAL(send_once(p.near, 10, MSG_ZEROCOPY), 10);
    set_option(p.near->fd, SOL_SOCKET, SO_ZEROCOPY, 1);
    put(p.near, 10);
    expect_link(p.near);

    /* The kernel sends from these pages for as long as the bytes are unread. */
    char *bytes = map_buffer(FEW);

    next_bytes(p.near, bytes, FEW);
    EQUAL(gave(p.near, send(p.near->fd, bytes, FEW, MSG_ZEROCOPY)), FEW);
    get_unread(p.far);
    await_event(p.near, POLLERR);
    MUST(recvmsg(p.near->fd, &(struct msghdr){0}, MSG_ERRQUEUE));
    expect_whole(p);
}

CASE(by_timestamping_option, 0)
{
    escape_by_option(SO_TIMESTAMPING, SOF_TIMESTAMPING_SOFTWARE);
}

/* A kernel without TLS refuses both calls, and then nothing may change. */
CASE(by_kernel_tls_key, 0)
{
    const struct pair p = loaded_pair();
    const struct tls12_crypto_info_aes_gcm_128 key = {
        .info = {TLS_1_2_VERSION, TLS_CIPHER_AES_GCM_128}};
    const bool has_tls = setsockopt(p.near->fd, IPPROTO_TCP, TCP_ULP, "tls", 4) == 0;

    CHECK(has_tls || errno == ENOENT);
    put(p.near, FEW);
    expect_link(p.near);
    EQUAL(setsockopt(p.near->fd, SOL_TLS, TLS_TX, &key, sizeof key), has_tls ? 0 : -1);
    get_unread(p.far);
    get_unread(p.near);
    if (has_tls)
        expect_hand_back(p.near, REASON_ESCAPE);
}

STEP(offer_a_key)
{
    const struct tls12_crypto_info_aes_gcm_128 key = {
        .info = {TLS_1_2_VERSION, TLS_CIPHER_AES_GCM_128}};

    CHECK(fdopen(MUST(dup(end->fd)), "r") != NULL);
    FAILS(setsockopt(end->fd, SOL_TLS, TLS_RX, &key, sizeof key), ENOPROTOOPT);
}

/* The program would take the bytes that it reads for deciphered ones. */
CASE(a_stand_in_takes_no_kernel_tls_key, PROCESSES | SHM_ONLY)
{
    const struct cast c = warm_cast();

    tell(c.near, put, FEW);
    tell(c.near, settle, 0);
    tell(c.far, settle, 0);
    kill_actor(c.near, SIGKILL);
    tell(c.far, offer_a_key, 0);
    tell(c.far, get, FEW);
}

CASE(by_low_water_option, 0)
{
    const struct pair p = loaded_pair();

    set_option(p.near->fd, SOL_SOCKET, SO_RCVLOWAT, 50);
    get(p.near, UNREAD - 10);
    await_unread(p.near);
    EQUAL(events_now(p.near) & POLLIN, 0);
    expect_whole(p);
}

CASE(by_signal_driven_io, SIGNALS)
{
    const struct pair p = loaded_pair();

    handle(SIGIO, count_signal, SA_RESTART);
    MUST(fcntl(p.near->fd, F_SETOWN, getpid()));
    MUST(fcntl(p.near->fd, F_SETFL, O_ASYNC));
    get_unread(p.near);
    handled = 0;
    put(p.far, 1);
    AWAIT(handled > 0);
    MUST(fcntl(p.near->fd, F_SETFL, 0));
    expect_whole(p);
}

CASE(before_the_shift, 0)
{
    const struct pair p = cold_pair();

    set_option(p.near->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    for (int i = 0; i < 100; i++) {
        exchange(p);
        nap_ms(1);
    }
    expect_tcp(p.near, REASON_ESCAPE);
}

CASE_WITH(at_each_stage_of_the_shift, 0, "SHUNT_SHIFT_AFTER=0")
{
    bool shifted = false;

    for (int rounds = 0; !shifted; rounds += 1 + rounds / 3) {
        const struct pair p = pair_after(rounds, &shifted);

        put(p.near, UNREAD);
        put(p.far, UNREAD);

        FILE *stream = fdopen(p.near->fd, "r+");

        read_all_by_stdio(p.near, stream);
        write_by_stdio(p.near, stream);
        EQUAL(fclose(stream), 0);
        get_eof(p.far);
        close_end(p.far);
    }
}

CASE(under_a_blocked_reader_and_writer, THREADS)
{
    const struct pair p = warm_pair();
    struct call *reader = blocked_call(read_once, p.near, 1);
    struct call *writer = start_call(write_once, p.near, FLOOD);

    get(p.far, MIB);
    set_option(p.near->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    put(p.far, 1);
    EQUAL(join_call(reader), 1);
    get(p.far, FLOOD - MIB);
    EQUAL(join_call(writer), FLOOD);
    expect_whole(p);
}

CASE(under_a_large_read, THREADS)
{
    const struct pair p = warm_pair();
    struct call *reader = start_call(read_all, p.near, FLOOD);
    struct call *writer = start_call(write_once, p.far, FLOOD);
    const uint64_t start = p.near->received;

    AWAIT(p.near->received > start + MIB);
    set_option(p.near->fd, SOL_SOCKET, UNKNOWN_OPTION, 1);
    join_call(reader);
    EQUAL(join_call(writer), FLOOD);
    expect_whole(p);
}
