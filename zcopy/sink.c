#include "zcopy/sink.h"

/*
 * Enough in flight to fill a fast link. On a slow one, each completion shows that the peer is
 * alive, and its own probes do not queue behind megabytes.
 */
#define READ_SIZE ((size_t)256 << 10)
#define READS_MAX 2

static void add_read(struct data_sink *sink, struct pair *pair, size_t at, size_t length,
                     uint32_t cookie)
{
    pair_add_read(pair, pin_piece(&sink->pin, at, length), sink->extent.address + at,
                  sink->extent.key, WORK_FETCH, cookie);
    sink->reads++;
}

/*
 * Soft-iWARP answers a Read by handing the pages themselves to TCP, which may send them after the
 * writer has given the channel up and reused its buffer. So one byte is read again at the end: if
 * the key still works then, all that came before it was good.
 */
bool sink_read(struct data_sink *sink, struct pair *pair, uint32_t cookie)
{
    const size_t length = sink->extent.end - sink->extent.offset;

    while (sink->requested < length && sink->reads < READS_MAX && pair_has_slot(pair)) {
        const size_t part = min_size(READ_SIZE, length - sink->requested);

        add_read(sink, pair, sink->requested, part, cookie);
        sink->requested += part;
    }
    if (sink->requested < length || sink->reads > 0)
        return false;
    if (!sink->unchecked)
        return true;
    if (pair_has_slot(pair)) {
        add_read(sink, pair, length - 1, 1, cookie);
        sink->unchecked = false;
    }
    return false;
}

void sink_close(struct data_sink *sink, struct cost *cost)
{
    pin_revoke_now(&sink->pin);
    pin_give(&sink->pin, cost);
    cost_note_moved(cost, sink->filled);
    sink->transfer->done = sink->filled;
    sink->transfer->open = false;
    sink->transfer = NULL;
    sink->reads = 0;
    sink->declines = false;
}
