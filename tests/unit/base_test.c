/* The containers and helpers of base/. */
#include "base/cursor.h"
#include "base/endpoint.h"
#include "base/fd_map.h"
#include "base/os/own_fd.h"
#include "base/pool.h"
#include "base/random.h"
#include "tests/unit/unit.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* The key 00 01 ... 0f and the messages 00 01 ..., as in SipHash's published vectors. */
static void hashes_as_siphash(void)
{
    const uint8_t message[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};
    const uint64_t key0 = 0x0706050403020100;
    const uint64_t key1 = 0x0f0e0d0c0b0a0908;

    CU_ASSERT_EQUAL(keyed_hash(key0, key1, message, 0), 0x726fdb47dd0e0e31);
    CU_ASSERT_EQUAL(keyed_hash(key0, key1, message, 8), 0x93f5f5799a932462);
    CU_ASSERT_EQUAL(keyed_hash(key0, key1, message, 15), 0xa129ca6149be45e5);
}

static void cursor_crosses_empty_pieces(void)
{
    char text[] = "abcdefgh";
    const struct iovec pieces[] = {{NULL, 0}, {text, 3}, {NULL, 0}, {text + 3, 1}, {text + 4, 4}};

    for (size_t first = 0; first <= 7; first++) {
        struct cursor cursor = cursor_of_vector(pieces, 7);
        char got[8] = {0};

        cursor_read(&cursor, got, first);
        CU_ASSERT_EQUAL(cursor.left, 7 - first);
        CU_ASSERT_EQUAL(cursor.piece == 0, cursor.left == 0);
        cursor_read(&cursor, got + first, 7 - first);
        CU_ASSERT_STRING_EQUAL(got, "abcdefg");
    }
}

static void cursor_describes_up_to_a_limit(void)
{
    char text[] = "abcdefgh";
    const struct iovec pieces[] = {{text, 3}, {text + 4, 4}};
    struct cursor cursor = cursor_of_vector(pieces, 7);
    struct iovec parts[2];

    cursor_write(&cursor, "X", 1);
    CU_ASSERT_EQUAL(cursor_describe(&cursor, 3, parts, 2), 2);
    CU_ASSERT(parts[0].iov_base == text + 1 && parts[0].iov_len == 2);
    CU_ASSERT(parts[1].iov_base == text + 4 && parts[1].iov_len == 1);
    CU_ASSERT_EQUAL(cursor_describe(&cursor, 99, parts, 1), 1);
    cursor_write(&cursor, "YZW", 3);
    CU_ASSERT_STRING_EQUAL(text, "XYZdWfgh");
}

static void endpoint_unmaps_ipv4(void)
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = htons(80)};
    char text[ENDPOINT_TEXT_SIZE];
    union endpoint endpoint;

    inet_pton(AF_INET6, "::ffff:127.0.0.2", &address.sin6_addr);
    CU_ASSERT(endpoint_set(&endpoint, (struct sockaddr *)&address, sizeof address));
    CU_ASSERT_STRING_EQUAL(endpoint_format(&endpoint, text), "127.0.0.2:80");
    CU_ASSERT(endpoint_is_loopback(&endpoint));

    inet_pton(AF_INET6, "2001:db8::1", &address.sin6_addr);
    CU_ASSERT(endpoint_set(&endpoint, (struct sockaddr *)&address, sizeof address));
    CU_ASSERT_STRING_EQUAL(endpoint_format(&endpoint, text), "[2001:db8::1]:80");
    CU_ASSERT_FALSE(endpoint_is_loopback(&endpoint));
    CU_ASSERT_FALSE(endpoint_set(&endpoint, (struct sockaddr *)&address, 8));
}

static void pool_keeps_free_objects_as_they_were(void)
{
    static struct pool pool = POOL_OF(uint64_t);
    uint64_t *first = pool_take(&pool);
    uint64_t *second = pool_take(&pool);

    CU_ASSERT(first != second && *first == 0);
    *first = 7;
    pool_give(&pool, second);
    pool_give(&pool, first);
    CU_ASSERT_EQUAL(*first, 7);
    CU_ASSERT_PTR_EQUAL(pool_take(&pool), first);
    CU_ASSERT_PTR_EQUAL(pool_take(&pool), second);
}

static void fd_map_refuses_what_it_cannot_hold(void)
{
    static struct fd_map map;
    int value = 0;

    CU_ASSERT_PTR_NULL(fd_map_get(&map, 0));
    CU_ASSERT_FALSE(fd_map_set(&map, FD_LIMIT, &value));
    CU_ASSERT(fd_map_set(&map, 70000, &value));
    CU_ASSERT_PTR_NULL(fd_map_get(&map, -1));
    CU_ASSERT_EQUAL(fd_map_find(&map, 0, &value), 70000);
    CU_ASSERT_EQUAL(fd_map_find(&map, 70001, &value), -1);
}

static void own_descriptors_take_only_the_top_quarter(void)
{
    struct rlimit limit;
    int count = 0;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 200;
    CU_ASSERT_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    for (int fd; (fd = own_fd_adopt(dup(STDOUT_FILENO))) >= 0; count++)
        CU_ASSERT(fd >= 150 && own_fd_is(fd) && fcntl(fd, F_GETFD) == FD_CLOEXEC);
    CU_ASSERT_EQUAL(errno, EMFILE);
    CU_ASSERT_EQUAL(count, 50);
    CU_ASSERT_FALSE(own_fd_crowded_by(100));
    CU_ASSERT(own_fd_crowded_by(140));
    for (int fd; (fd = own_fd_next(0)) >= 0; count--)
        own_fd_close(fd);
    CU_ASSERT_EQUAL(count, 0);
    CU_ASSERT_FALSE(own_fd_crowded_by(199));
}

UNIT_MAIN(TEST(hashes_as_siphash), TEST(cursor_crosses_empty_pieces),
          TEST(cursor_describes_up_to_a_limit), TEST(endpoint_unmaps_ipv4),
          TEST(pool_keeps_free_objects_as_they_were), TEST(fd_map_refuses_what_it_cannot_hold),
          TEST(own_descriptors_take_only_the_top_quarter))
