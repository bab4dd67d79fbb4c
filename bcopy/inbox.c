#include "bcopy/inbox.h"

void inbox_start(struct inbox *inbox, uint32_t key)
{
    for (uint32_t i = 0; i < INBOX_BUFFERS; i++) {
        inbox->pieces[i] =
            (struct ibv_sge){(uintptr_t)inbox_buffer(inbox, i), (uint32_t)inbox->buffer_size, key};
        inbox->requests[i] = (struct ibv_recv_wr){
            .wr_id = work_id(WORK_RECEIVE, 0, i), .sg_list = &inbox->pieces[i], .num_sge = 1};
        pair_post_receive(inbox->pair, &inbox->requests[i]);
    }
}

void inbox_pack(struct inbox *inbox)
{
    for (; inbox->first != inbox->end; inbox->first++) {
        const struct parcel *const parcel = &inbox->parcels[inbox->first % INBOX_QUEUE];
        const size_t at = (inbox->ring_at + inbox->packed) % inbox->ring_size;
        const size_t first = min_size(parcel->length, inbox->ring_size - at);

        copy_payload(inbox->ring + at, parcel->at, first);
        copy_payload(inbox->ring, parcel->at + first, parcel->length - first);
        inbox->packed += parcel->length;
        inbox_repost(inbox, parcel->buffer);
    }
}

static void deliver(struct cursor *to, const char *from, size_t length, enum link_take take)
{
    if (take == LINK_DISCARD)
        cursor_skip(to, length);
    else if (length > 0)
        cursor_write(to, from, length);
}

static void take_packed(struct inbox *inbox, struct cursor *to, size_t length, enum link_take take)
{
    const size_t first = min_size(length, inbox->ring_size - inbox->ring_at);

    deliver(to, inbox->ring + inbox->ring_at, first, take);
    deliver(to, inbox->ring, length - first, take);
    if (take == LINK_PEEK)
        return;
    inbox->packed -= length;
    /* Starting again at the front leaves the rest of the ring's pages untouched. */
    inbox->ring_at = inbox->packed > 0 ? (inbox->ring_at + length) % inbox->ring_size : 0;
}

void inbox_take(struct inbox *inbox, struct cursor *to, size_t length, enum link_take take)
{
    const size_t packed = min_size(length, inbox->packed);

    if (packed > 0)
        take_packed(inbox, to, packed, take);
    length -= packed;
    for (uint32_t next = inbox->first; length > 0; next++) {
        struct parcel *const parcel = &inbox->parcels[next % INBOX_QUEUE];
        const uint32_t part = (uint32_t)min_size(length, parcel->length);

        deliver(to, parcel->at, part, take);
        length -= part;
        if (take == LINK_PEEK)
            continue;
        parcel->at += part;
        parcel->length -= part;
        if (parcel->length == 0) {
            inbox->first++;
            inbox_repost(inbox, parcel->buffer);
        }
    }
}
