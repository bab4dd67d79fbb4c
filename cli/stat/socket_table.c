#include "cli/stat/socket_table.h"

#include "cli/command.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOCAL_COLUMN 1
#define PEER_COLUMN 2
#define INODE_COLUMN 9
#define WORD_DIGITS 8

struct listed_socket {
    ino_t inode;
    union endpoint local;
    uint16_t peer_port;
};

/* The kernel prints an address as 32-bit words in this host's order, then a colon and the port. */
static union endpoint parse_endpoint(const char *text)
{
    const size_t digits = strcspn(text, ":");
    const uint16_t port = htons((uint16_t)strtoul(text + digits + (text[digits] == ':'), NULL, 16));
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = port};
    union endpoint endpoint;

    for (size_t i = 0; i < digits / WORD_DIGITS && i < 4; i++) {
        char word[WORD_DIGITS + 1] = "";

        memcpy(word, text + i * WORD_DIGITS, WORD_DIGITS);
        v6.sin6_addr.s6_addr32[i] = (uint32_t)strtoul(word, NULL, 16);
    }
    if (digits == WORD_DIGITS)
        return (union endpoint){.v4 = {AF_INET, port, {v6.sin6_addr.s6_addr32[0]}, {0}}};
    endpoint_set(&endpoint, (const struct sockaddr *)&v6, sizeof v6);
    return endpoint;
}

static void add_line(struct socket_table *table, char *line)
{
    const char *columns[INODE_COLUMN + 1];
    char *rest = NULL;

    for (size_t i = 0; i <= INODE_COLUMN; i++)
        if (!(columns[i] = strtok_r(i == 0 ? line : NULL, " ", &rest)))
            return;

    const ino_t inode = strtoull(columns[INODE_COLUMN], NULL, 10);
    const union endpoint peer = parse_endpoint(columns[PEER_COLUMN]);

    if (inode == 0)
        return;
    table->items = grow_array(table->items, table->count, sizeof *table->items);
    table->items[table->count++] =
        (struct listed_socket){inode, parse_endpoint(columns[LOCAL_COLUMN]), endpoint_port(&peer)};
}

static void add_file(struct socket_table *table, int process, const char *name)
{
    const int fd = openat(process, name, O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char *line = NULL;
    size_t size = 0;

    if (!file)
        return;
    while (getline(&line, &size, file) > 0)
        add_line(table, line);
    free(line);
    fclose(file);
}

static int compare(const void *left, const void *right)
{
    const struct listed_socket *a = left;
    const struct listed_socket *b = right;

    return (a->inode > b->inode) - (a->inode < b->inode);
}

static void load(struct socket_table *table, int process, ino_t network)
{
    socket_table_free(table);
    table->network = network;
    add_file(table, process, "net/tcp");
    add_file(table, process, "net/tcp6");
    if (table->count > 0)
        qsort(table->items, table->count, sizeof *table->items, compare);
}

/* The number in a link such as "socket:[123]", or 0. Unlike stat(), this touches no file system. */
static ino_t inode_behind(int process, const char *name, const char *prefix)
{
    char target[64] = "";

    if (readlinkat(process, name, target, sizeof target - 1) < 0 ||
        strncmp(target, prefix, strlen(prefix)) != 0)
        return 0;
    return strtoull(target + strlen(prefix), NULL, 10);
}

bool socket_table_find(struct socket_table *table, int process, int fd, const union endpoint *peer,
                       union endpoint *local)
{
    char name[32];

    snprintf(name, sizeof name, "fd/%d", fd);

    const struct listed_socket key = {.inode = inode_behind(process, name, "socket:[")};
    const ino_t network = key.inode ? inode_behind(process, "ns/net", "net:[") : 0;

    if (network == 0)
        return false;
    if (network != table->network)
        load(table, process, network);

    const struct listed_socket *found =
        table->count ? bsearch(&key, table->items, table->count, sizeof key, compare) : NULL;

    if (!found || found->peer_port != endpoint_port(peer))
        return false;
    *local = found->local;
    return true;
}

void socket_table_free(struct socket_table *table)
{
    free(table->items);
    *table = (struct socket_table){0};
}
