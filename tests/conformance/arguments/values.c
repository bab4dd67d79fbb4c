/* The memory that odd arguments point to, and the values that many calls share. */
#include "tests/conformance/arguments/arguments.h"

#define GIB (1024 * MIB)
#define SPARE_ARRAYS 4
#define SPARE_SIZE (512 * MIB)
#define DATA_SIZE (5 * GIB)

struct memory *memory;

static struct memory pristine;
static struct timespec time_given;
static void *hole;
static int opened[PARAMETERS * 2];
static size_t opened_count;

static void *map(size_t size, int access)
{
    void *mapped = mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    CHECK(mapped != MAP_FAILED);
    return mapped;
}

void map_memory(void)
{
    const size_t size = DATA_SIZE + SPARE_ARRAYS * SPARE_SIZE;
    uint64_t state = 0;

    memory = map(size, PROT_READ | PROT_WRITE);
    (void)madvise(memory, size, MADV_NOHUGEPAGE);
    hole = map(64 * KIB, PROT_NONE);
    for (size_t i = 0; i < sizeof(pristine.data); i++)
        pristine.data[i] = (char)random_below(&state, 256);
    sigaddset(&pristine.mask, SIGUSR1);
}

void *spare_memory(unsigned index)
{
    return (char *)memory + DATA_SIZE + index * SPARE_SIZE;
}

void reset_memory(void)
{
    *memory = pristine;
    time_given = pristine.time;
    for (unsigned i = 0; i < SPARE_ARRAYS; i++)
        memset(spare_memory(i), 0, sizeof(fd_set));
}

long in_memory(const struct twin *twin, long offset)
{
    (void)twin;
    return (long)memory + offset;
}

long unmapped(const struct twin *twin, long unused)
{
    (void)twin;
    (void)unused;
    return (long)hole;
}

long subject(const struct twin *twin, long upper_half)
{
    return twin->fd + upper_half;
}

long time_of(const struct twin *twin, long pair)
{
    (void)twin;
    memcpy(&time_given, (const void *)pair, sizeof(time_given));
    memory->time = time_given;
    return (long)&memory->time;
}

long words_of(const struct twin *twin, long pair)
{
    (void)twin;
    memcpy(memory->option, (const void *)pair, 2 * sizeof(long));
    return (long)memory->option;
}

long length_of(const struct twin *twin, long length)
{
    (void)twin;
    memory->length = (socklen_t)length;
    return (long)&memory->length;
}

long for_this_call(int fd)
{
    CHECK(opened_count < COUNT_OF(opened));
    if (fd >= 0)
        opened[opened_count++] = fd;
    return fd;
}

uint64_t tidy_after_call(const struct twin *twin, unsigned traits)
{
    const struct pollfd *polled = spare_memory(COUNT_OF(memory->selected));
    const bool time_changed = memcmp(&memory->time, &time_given, sizeof(time_given)) != 0;
    uint64_t offsets = 0;

    for (size_t i = 0; i < COUNT_OF(memory->revents); i++)
        memory->revents[i] = polled[i].revents;
    for (unsigned i = 0; i < COUNT_OF(memory->selected); i++) {
        const fd_set *set = spare_memory(i);

        memory->selected[i] = FD_ISSET(twin->fd, set) | FD_ISSET(UNUSED_FD, set) << 1;
    }
    memory->time = (struct timespec){time_changed, 0};
    ((struct sockaddr_in *)&memory->address)->sin_port = 0;
    if (traits & OPAQUE)
        memset(memory->option, 0, sizeof(memory->option));
    if (memory->offset > SHALLOW && memory->offset < INT_MAX)
        memory->offset = SHALLOW;
    while (opened_count > 0) {
        const int fd = opened[--opened_count];
        const off_t offset = lseek(fd, 0, SEEK_CUR);

        offsets = offsets * 100000 + (offset < 0 ? 0 : min_size(offset, SHALLOW));
        MUST(close(fd));
    }
    return offsets;
}

/* Whatever its family, the address is that of the case's own listener. */
long address_in(const struct twin *twin, long family)
{
    (void)twin;
    memcpy(&memory->address, &listening_address, sizeof(listening_address));
    if (family >= 0)
        memory->address.ss_family = (sa_family_t)family;
    return (long)&memory->address;
}

const struct value sockets[] = {
    SUBJECT,
    NO_FDS,
    {"socket + UPPER_HALF", RAW, UPPER_HALF, subject},
    {0},
};

const struct value addresses[] = {
    {"address", 0, -1, address_in},
    {"AF_UNSPEC", 0, AF_UNSPEC, address_in},
    {"family 255", 0, 255, address_in},
    NOWHERE,
    FIRST_PAGE(0),
    UNMAPPED(UNSHIFTED),
    {0},
};

const struct value address_lengths[] = {
    NUMBER(sizeof(union endpoint)),
    NUMBER(0),
    NUMBER(1),
    NUMBER(2),
    NUMBER(15),
    NUMBER(128),
    NUMBER(129),
    NUMBER(INT_MAX),
    NUMBER(-1),
    {0},
};

const struct value rooms[] = {
    {"&128", 0, 128, length_of},
    {"&0", 0, 0, length_of},
    {"&1", 0, 1, length_of},
    {"&5", 0, 5, length_of},
    {"&INT_MAX", 0, INT_MAX, length_of},
    {"&-1", 0, -1, length_of},
    NOWHERE,
    FIRST_PAGE(0),
    UNMAPPED(UNSHIFTED),
    {0},
};
