/*
 * The short ways for one small message on a calm link, which keep the counters and nothing else.
 * Whatever does not fit goes to transmit.c or intake.c, untouched.
 */
#include "sdp/header.h"

#define QUICK_SIZE 512

static OUT_OF_LINE unsigned count_quick_sends(const struct session *session)
{
    const size_t room = session_room(session);
    const struct outbox *const outbox = &session->outbox;
    const uint32_t credits = session_credits(session);

    if (!session->calm || outbox->held > 0 || credits <= CREDITS_LOW + 1)
        return 0;

    const size_t bytes = min_size(room - session->fair_share, outbox_room_before_wrap(outbox));

    return (unsigned)min_size(min_size(bytes / QUICK_SIZE, credits - CREDITS_LOW - 1),
                              pair_quiet_slots(&session->pair));
}

/* Needs one of the `quick_sends`. Returns `length`. */
static HOT_INLINE size_t send_quickly(struct session *session, const char *bytes, size_t length)
{
    struct link *const link = &session->link;
    struct data_header *const header = &next_header(session)->data;
    char *const kept = outbox_pass(&session->outbox, length);
    struct pair *const pair = &session->pair;
    struct ibv_send_wr *request;

    session->quick_sends--;
    session->burst++;
    link->sent += length;
    link->delivered = false;
    header->consumed = htobe32((uint32_t)(session->reported = link->consumed));
    session->mseq.vital = write_bsdh(session, &header->bsdh, MID_DATA, sizeof *header + length);
    if (LIKELY(sizeof *header + length <= pair->inline_limit)) {
        request = pair_quiet_inline_send(pair, header, sizeof *header + length);
        memcpy(header + 1, bytes, length);
    } else {
        request = pair_quiet_send(pair, header, sizeof *header, kept, length);
    }
    memcpy(kept, bytes, length);
    if (UNLIKELY(!pair_post(pair, request)))
        session_fail(session, REASON_LINK_FAILED);
    return length;
}

static inline bool is_quick_size(size_t length)
{
    return length > 0 && length <= QUICK_SIZE;
}

static inline bool has_quick_send(struct session *session)
{
    if (UNLIKELY(session->quick_sends == 0))
        session->quick_sends = count_quick_sends(session);
    return session->quick_sends > 0;
}

size_t session_send(struct link *link, struct cursor *from)
{
    struct session *const session = session_of(link);
    const char *const bytes = from->at;
    const size_t length = from->left;

    if (session_merges(session) || !is_quick_size(length) || from->piece != length ||
        !has_quick_send(session))
        return session_send_any(session, from);
    cursor_advance_in_piece(from, length);
    return send_quickly(session, bytes, length);
}

static OUT_OF_LINE size_t look_and_send(struct link *link, const char *bytes, size_t length)
{
    return link_send_buffer(link, bytes, length);
}

/* A reply needs no look at the completion queue: the read before it has just had one. */
size_t session_send_buffer(struct link *link, const char *bytes, size_t length)
{
    struct session *const session = session_of(link);

    if (UNLIKELY(session->burst > 0 || !is_quick_size(length) || !has_quick_send(session)))
        return look_and_send(link, bytes, length);
    return send_quickly(session, bytes, length);
}

/* Consumes the only unread payload, which fills one buffer. Returns `length`. */
static HOT_INLINE size_t receive_quickly(struct session *session, char *to, const char *payload,
                                         size_t length, uint32_t buffer)
{
    struct link *const link = &session->link;

    link->consumed = link->arrived;
    session->burst = 0;
    memcpy(to, payload, length);
    inbox_repost(&session->inbox, buffer);
    if (UNLIKELY(link->consumed - session->reported >= session->window / 4 ||
                 session_peer_credits(session) <= CREDITS_LOW))
        return session_after_consuming(session, length);
    return length;
}

size_t session_receive(struct link *link, struct cursor *to, enum link_take take)
{
    struct session *const session = session_of(link);
    struct inbox *const inbox = &session->inbox;
    const struct parcel *const parcel = inbox_front(inbox);
    const size_t length = link->arrived - link->consumed;
    char *const at = to->at;

    if (take != LINK_CONSUME || !session->calm || length == 0 || inbox->packed != 0 ||
        parcel->length != length || to->piece != to->left || to->piece < length)
        return session_receive_any(session, to, take);
    cursor_advance_in_piece(to, length);
    inbox->first++;
    return receive_quickly(session, at, parcel->at, length, parcel->buffer);
}

static OUT_OF_LINE size_t look_and_receive(struct link *link, char *to, size_t room)
{
    return link_receive_buffer(link, to, room);
}

static OUT_OF_LINE size_t receive_polled(struct session *session, char *to, size_t room,
                                         struct ibv_wc *completions, int count)
{
    if (count == 0)
        return 0;
    session_take_polled(session, LINK_IN, completions, count);
    return link_take_into(&session->link, to, room);
}

size_t session_receive_buffer(struct link *link, char *to, size_t room)
{
    struct session *const session = session_of(link);
    struct ibv_wc completions[POLL_BATCH];

    if (UNLIKELY(!session->calm || link->arrived != link->consumed))
        return look_and_receive(link, to, room);

    const int count = pair_poll(&session->pair, completions, POLL_BATCH);
    const struct data_header *const header =
        count == 1 ? payload_header(session, completions) : NULL;

    if (UNLIKELY(!header || completions->byte_len - sizeof *header > min_size(room, WINDOW_MIN)))
        return receive_polled(session, to, room, completions, count);
    if (UNLIKELY(!take_bsdh(session, &header->bsdh, completions->byte_len) ||
                 !take_consumed(session, header))) {
        session_fail(session, REASON_PROTOCOL);
        return 0;
    }

    const size_t length = completions->byte_len - sizeof *header;

    link->arrived += length;
    return receive_quickly(session, to, (const char *)(header + 1), length,
                           work_cookie(completions->wr_id));
}
