#include "zcopy/sink.h"

#include "zcopy/source.h"

/*
 * Enough in flight to fill a fast link. On a slow one, each completion shows that the peer is
 * alive, and its own probes do not queue behind megabytes.
 */
#define READ_SIZE ((size_t)256 << 10)
#define READS_MAX 2

bool sink_open(struct sink *sink, struct pair *pair, struct loan *loan, size_t limit)
{
    const size_t length = min_size(loan->length, min_size(limit, ZCOPY_ADVERT_MAX));

    sink->region = pair_register(pair, loan->base, length, ACCESS_SINK);
    if (!sink->region)
        return false;
    loan->length = length;
    loan->done = 0;
    loan->open = true;
    sink->loan = loan;
    sink->requested = 0;
    sink->reads = 0;
    sink->unchecked = pair->iwarp;
    return true;
}

static void add_read(struct sink *sink, struct pair *pair, size_t at, size_t length)
{
    const struct ibv_sge to = {(uintptr_t)sink->loan->base + at, (uint32_t)length,
                               sink->region->lkey};

    pair_add_read(pair, to, sink->address + at, sink->key, WORK_FETCH, 0);
    sink->reads++;
}

/*
 * Soft-iWARP answers a Read by handing the pages themselves to TCP, which may send them after the
 * writer has given the link up and reused its buffer. So one byte is read again at the end: if the
 * key still works then, all that came before it was good.
 */
bool sink_advance(struct sink *sink, struct pair *pair)
{
    const size_t length = sink->loan->length;

    while (sink->requested < length && sink->reads < READS_MAX && pair_has_slot(pair)) {
        const size_t part = min_size(READ_SIZE, length - sink->requested);

        add_read(sink, pair, sink->requested, part);
        sink->requested += part;
    }
    if (sink->requested < length || sink->reads > 0)
        return false;
    if (!sink->unchecked)
        return true;
    if (pair_has_slot(pair)) {
        add_read(sink, pair, length - 1, 1);
        sink->unchecked = false;
    }
    return false;
}

void sink_close(struct sink *sink, bool filled)
{
    pair_deregister(sink->region);
    sink->region = NULL;
    sink->loan->done = filled ? sink->loan->length : 0;
    sink->loan->open = false;
    sink->address += sink->loan->done;
    sink->loan = NULL;
    sink->reads = 0;
}
