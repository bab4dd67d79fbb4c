/* io_uring through syscall(), as libuv has it, and POSIX AIO. */
#include "tests/conformance/conformance.h"

#include <aio.h>
#include <linux/io_uring.h>

#define ENTRIES 256
#define QUEUES_SIZE (12 * KIB)
#define ENTRIES_SIZE (ENTRIES * sizeof(struct io_uring_sqe))

struct ring {
    int fd;
    struct io_uring_params params;
    char *queues;
    struct io_uring_sqe *entries;
};

static void *map_part(int fd, size_t size, off_t offset)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

    CHECK(memory != MAP_FAILED);
    return memory;
}

static struct ring new_ring(void)
{
    struct ring ring = {0};

    ring.fd = MUST(syscall(SYS_io_uring_setup, ENTRIES, &ring.params));
    ring.queues = map_part(ring.fd, QUEUES_SIZE, IORING_OFF_SQ_RING);
    ring.entries = map_part(ring.fd, ENTRIES_SIZE, IORING_OFF_SQES);
    return ring;
}

static _Atomic uint32_t *word_at(const struct ring *ring, uint32_t offset)
{
    return (_Atomic uint32_t *)(ring->queues + offset);
}

/* Returns the entry's result. The slot is not the position, so the array has to be followed. */
static int run(const struct ring *ring, struct io_uring_sqe entry)
{
    const uint32_t position = *word_at(ring, ring->params.sq_off.tail);
    const uint32_t slot = (position + 7) % ENTRIES;
    const struct io_uring_cqe *completions = (void *)(ring->queues + ring->params.cq_off.cqes);

    entry.user_data = tag_of((int)position);
    ring->entries[slot] = entry;
    word_at(ring, ring->params.sq_off.array)[position % ENTRIES] = slot;
    ++*word_at(ring, ring->params.sq_off.tail);
    EQUAL(syscall(SYS_io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);

    const struct io_uring_cqe completion = completions[position % ring->params.cq_entries];

    EQUAL(++*word_at(ring, ring->params.cq_off.head), *word_at(ring, ring->params.cq_off.tail));
    EQUAL(completion.user_data, entry.user_data);
    return completion.res;
}

static int control_by(const struct ring *ring, int set, int operation, int fd, uint32_t events)
{
    const struct epoll_event event = {events, {.u64 = tag_of(fd)}};

    return run(ring, (struct io_uring_sqe){.opcode = IORING_OP_EPOLL_CTL,
                                           .fd = set,
                                           .len = (uint32_t)operation,
                                           .off = (uint64_t)fd,
                                           .addr = (uintptr_t)&event});
}

static void serve_request(struct pair p, int set)
{
    put(p.near, 1);
    EQUAL(events_within(set, p.far->fd, patience_ms()), EPOLLIN);
    EQUAL(recv_once(p.far, 1, MSG_DONTWAIT), 1);
    put(p.far, 1);
    get(p.near, 1);
}

CASE(epoll_ctl_through_a_ring_keeps_the_link, 0)
{
    const int set = MUST(epoll_create1(EPOLL_CLOEXEC));
    const struct ring ring = new_ring();
    const struct pair p = cold_pair();
    const int fd = p.far->fd;

    EQUAL(control_by(&ring, set, EPOLL_CTL_ADD, fd, EPOLLIN), 0);
    EQUAL(control_by(&ring, set, EPOLL_CTL_ADD, fd, EPOLLIN), -EEXIST);
    AWAIT((serve_request(p, set), has_shifted(p.near) && has_shifted(p.far)));
    warm_up(p);
    serve_request(p, set);
    EQUAL(control_by(&ring, set, EPOLL_CTL_ADD, fd, EPOLLIN), -EEXIST);
    EQUAL(control_by(&ring, set, EPOLL_CTL_MOD, fd, EPOLLOUT), 0);
    EQUAL(next_events(set, p.far), EPOLLOUT);
    EQUAL(control_by(&ring, set, EPOLL_CTL_DEL, fd, 0), 0);
    CHECK(is_quiet(set));
    EQUAL(control_by(&ring, set, EPOLL_CTL_MOD, fd, EPOLLIN), -ENOENT);
    EQUAL(control_by(&ring, set, EPOLL_CTL_ADD, fd, EPOLLIN), 0);
    serve_request(p, set);
}

static struct pair pair_with_unread_bytes(void)
{
    const struct pair p = warm_pair();

    deliver(p.near, FEW);
    deliver(p.far, FEW);
    return p;
}

static void move_by_ring(const struct ring *ring, struct end *end, int opcode)
{
    char bytes[FEW];
    const struct io_uring_sqe entry = {
        .opcode = (uint8_t)opcode, .fd = end->fd, .addr = (uintptr_t)bytes, .len = FEW};

    next_bytes(end, bytes, FEW);

    const int count = run(ring, entry);

    CHECK((opcode == IORING_OP_SEND ? gave(end, count) : took(end, bytes, count)) > 0);
}

CASE(a_programs_own_ring_reads_and_writes, 0)
{
    const struct ring ring = new_ring();

    for (int sends = 0; sends < 2; sends++) {
        const struct pair p = pair_with_unread_bytes();

        move_by_ring(&ring, p.near, sends ? IORING_OP_SEND : IORING_OP_RECV);
        exchange(p);
        expect_hand_back(p.near, REASON_HIDDEN_IO);
    }
}

CASE(a_registered_socket_is_handed_back, 0)
{
    const struct ring ring = new_ring();
    const struct pair p = pair_with_unread_bytes();

    MUST(syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_FILES, &p.near->fd, 1));
    exchange(p);
    expect_hand_back(p.near, REASON_HIDDEN_IO);
}

static int mapped_rings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    int count = 0;

    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "io_uring") != NULL;
    fclose(maps);
    return count;
}

CASE(a_closed_ring_is_freed, 0)
{
    for (int way = 0; way < 3; way++) {
        const struct ring ring = new_ring();

        CHECK(mapped_rings() > 0);
        MUST(munmap(ring.queues, QUEUES_SIZE));
        MUST(munmap(ring.entries, ENTRIES_SIZE));
        MUST(way == 0   ? syscall(SYS_close, ring.fd)
             : way == 1 ? close_range(ring.fd, ring.fd, 0)
                        : dup2(STDERR_FILENO, ring.fd));
        EQUAL(mapped_rings(), 0);
    }
}

static ssize_t move_by_aio(struct aiocb *request, bool is_listed)
{
    const bool reads = request->aio_lio_opcode == LIO_READ;

    MUST(is_listed ? lio_listio(LIO_NOWAIT, &request, 1, NULL)
         : reads   ? aio_read(request)
                   : aio_write(request));
    AWAIT(aio_error(request) != EINPROGRESS);
    return aio_return(request);
}

CASE(posix_aio_hands_back, 0)
{
    for (int way = 0; way < 4; way++) {
        const struct pair p = pair_with_unread_bytes();
        char bytes[FEW];
        struct aiocb request = {.aio_fildes = p.near->fd,
                                .aio_lio_opcode = way & 1 ? LIO_WRITE : LIO_READ,
                                .aio_buf = bytes,
                                .aio_nbytes = FEW,
                                .aio_sigevent.sigev_notify = SIGEV_NONE};

        next_bytes(p.near, bytes, FEW);

        const ssize_t count = move_by_aio(&request, way & 2);

        CHECK((way & 1 ? gave(p.near, count) : took(p.near, bytes, count)) > 0);
        exchange(p);
        expect_hand_back(p.near, REASON_ESCAPE);
    }
}
