#include "bcopy/outbox.h"

void outbox_copy(const struct outbox *outbox, uint64_t offset, size_t length, char *to)
{
    const size_t at = offset % outbox->size;
    const size_t first = min_size(length, outbox->size - at);

    memcpy(to, outbox->base + at, first);
    memcpy(to + first, outbox->base, length - first);
}
