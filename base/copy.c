#include "base/copy.h"

/*
 * At that distance glibc copies more than this backwards, which defeats the prefetcher, and takes
 * half as long again over lines that are not in a cache.
 */
#define COPY_PIECE ((size_t)256)

void copy_in_pieces(void *to, const void *from, size_t length)
{
    for (size_t done = 0; done < length; done += COPY_PIECE) {
        size_t piece = min_size(length - done, COPY_PIECE);

        /* A compiler that knew the bound might itself use `rep movs` in place of the call. */
        __asm__("" : "+r"(piece));
        memcpy((char *)to + done, (const char *)from + done, piece);
    }
}
