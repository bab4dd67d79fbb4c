#include "tests/shm/pair.h"

#include "base/own_fd.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

void requirement_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: %s does not hold (last error: %s)\n", file, line, condition,
            strerror(errno));
    abort();
}

static struct shm_region map(int file, uint32_t window)
{
    struct shm_region region;

    REQUIRE(shm_region_map(&region, file, shm_region_size(window)) == REASON_NONE);
    return region;
}

struct pair pair_open(uint32_t window)
{
    const int file = shm_region_create(shm_region_size(window));
    int bells[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, bells) == 0);

    const struct pair pair = {
        .caller = shm_link_create(map(file, window), window, SHM_CALLER, own_fd_adopt(bells[0])),
        .listener =
            shm_link_create(map(file, window), window, SHM_LISTENER, own_fd_adopt(bells[1])),
        .pages = map(file, window),
    };

    REQUIRE(pair.caller && pair.listener);
    own_fd_close(file);
    return pair;
}

void pair_close(struct pair *pair)
{
    if (pair->caller)
        pair->caller->ops->destroy(pair->caller);
    if (pair->listener)
        pair->listener->ops->destroy(pair->listener);
    shm_region_unmap(&pair->pages);
}

struct shm_end *pair_end(const struct pair *pair, enum shm_side side)
{
    return &((struct shm_control *)(void *)pair->pages.base)->ends[side];
}

char pattern_at(uint64_t offset)
{
    return (char)((offset + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

bool pattern_matches(const char *bytes, size_t length, uint64_t offset)
{
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != pattern_at(offset + i))
            return false;
    return true;
}

/* Every third length is cut in two, so that both kinds of cursor are exercised. */
static struct cursor cursor_over(char *bytes, size_t length, struct iovec pieces[2])
{
    if (length % 3 != 0)
        return cursor_of(bytes, length);
    pieces[0] = (struct iovec){bytes, length / 3};
    pieces[1] = (struct iovec){bytes + length / 3, length - length / 3};
    return cursor_of_vector(pieces, length);
}

size_t pattern_send(struct link *link, size_t length)
{
    char *const bytes = malloc(length + !length);
    struct iovec pieces[2];

    REQUIRE(bytes);
    for (size_t i = 0; i < length; i++)
        bytes[i] = pattern_at(link->sent + i);

    struct cursor from = cursor_over(bytes, length, pieces);
    const size_t accepted = link->ops->send(link, &from);

    REQUIRE(from.left == length - accepted);
    free(bytes);
    return accepted;
}

size_t pattern_receive(struct link *link, size_t length, enum link_take take)
{
    const uint64_t offset = link->consumed;
    char *const bytes = calloc(length + !length, 1);
    struct iovec pieces[2];

    REQUIRE(bytes);

    struct cursor to = cursor_over(bytes, length, pieces);
    const size_t taken = link->ops->receive(link, &to, take);
    const bool right = take == LINK_DISCARD ? bytes[0] == 0 : pattern_matches(bytes, taken, offset);

    REQUIRE(to.left == length - taken);
    free(bytes);
    return right ? taken : SIZE_MAX;
}

bool is_readable(int fd, int timeout_ms)
{
    struct pollfd watch = {.fd = fd, .events = POLLIN};

    return poll(&watch, 1, timeout_ms) == 1;
}

size_t count_descriptors(void)
{
    DIR *const folder = opendir("/proc/self/fd");
    size_t count = 0;

    REQUIRE(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

size_t count_link_mappings(void)
{
    FILE *const maps = fopen("/proc/self/maps", "re");
    char line[512];
    size_t count = 0;

    REQUIRE(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "memfd:shunt-link") != NULL;
    fclose(maps);
    return count;
}
