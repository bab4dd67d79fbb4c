/*
 * The sealed memfd that two processes share, and the blocks in it. The file is large and sparse. It
 * is mapped in segments that double in size, as the traffic needs them, and a block is cut only
 * from one that both have mapped. Each side keeps and reuses the blocks that it has cut. The caller
 * serialises all calls but shm_arena_find().
 */
#pragma once

#include "base/reason.h"
#include "shm/layout.h"

#define SHM_MOST_SEGMENTS 16

/* Free blocks of one kind. Those below `clean` have no memory. */
struct shm_stock {
    uint32_t count;
    uint32_t clean;
    uint32_t least; /* `count`, since the last trim */
};

struct shm_arena {
    struct shm_header *header; /* NULL if nothing is mapped */
    char *_Atomic segments[SHM_MOST_SEGMENTS];
    char *sprout; /* the next segment's first page, which grows into it */
    uint32_t mapped;
    uint32_t most_segments;
    uint32_t window;
    size_t unit; /* the first segment's size */
    enum shm_side side;
    struct shm_stock stocks[SHM_KINDS];
    uint32_t free[SHM_KINDS][SHM_MOST_CHANNELS];
};

/* A new file, as one of the library's descriptors, or -1. */
int shm_arena_create(uint32_t window);

/*
 * For an arena of zeroes. `fd` stays open, and a forked child does not inherit the pages.
 * REASON_PROTOCOL if the file is one by which its maker could cause a SIGBUS here.
 */
enum reason shm_arena_map(struct shm_arena *arena, int fd, uint32_t window, enum shm_side side);
void shm_arena_unmap(struct shm_arena *arena);

/* Where a block lies, whoever has named it. NULL unless all of it is mapped. */
char *shm_arena_find(const struct shm_arena *arena, enum shm_kind kind, uint32_t block);

/* 0 if there is none until the arena has grown. */
uint32_t shm_arena_take(struct shm_arena *arena, enum shm_kind kind);
void shm_arena_give(struct shm_arena *arena, enum shm_kind kind, uint32_t block);

/* Asks for a segment unless `room` bytes are left. True if both sides must now shm_arena_grow(). */
bool shm_arena_ask(struct shm_arena *arena, size_t room);

/* Maps what either side has asked for, as far as so many channels could need it. */
void shm_arena_grow(struct shm_arena *arena, size_t channels);

/* Frees the memory of the blocks that have not been used since the last call. */
void shm_arena_trim(struct shm_arena *arena);

/* Whether a free block still has memory. */
bool shm_arena_has_slack(const struct shm_arena *arena);
