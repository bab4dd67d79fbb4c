/* Everything that is sent, and the credits that it costs. */
#include "link/service.h"
#include "sdp/header.h"

/* The card starts on a large write while the rest is being copied. */
#define COPY_STEP ((size_t)64 << 10)

static void gather(char *to, const struct ibv_sge *pieces, int count)
{
    for (const struct ibv_sge *piece = pieces; piece < pieces + count; piece++)
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        to = mempcpy(to, (const void *)(uintptr_t)piece->addr, piece->length);
}

/* Finishes next_header() and adds it to the batch, with the `count` pieces after the first. */
static inline void add_message(struct session *session, struct ibv_sge *pieces, int count,
                               enum mid mid, size_t header_size, size_t body_size, unsigned flags)
{
    struct bsdh *const bsdh = &next_header(session)->bsdh;
    const size_t length = header_size + body_size;

    write_bsdh(session, bsdh, mid, length);
    pieces[0] = (struct ibv_sge){(uintptr_t)bsdh, (uint32_t)header_size, session->outbox.key};
    if (length <= session->pair.inline_limit) {
        gather((char *)bsdh + header_size, pieces + 1, count);
        pieces[0].length = (uint32_t)length;
        count = 0;
    }
    pair_add_send(&session->pair, count + 1, length, flags, session->mseq.sent);
}

/* Fetched bytes are reported by RdmaRdCompl alone. */
static inline void report_consumed(struct session *session)
{
    session->reported = session->link.consumed - session->fetched;
    session->owed &= ~(unsigned)OWE_REPORT;
    next_header(session)->data.consumed = htobe32((uint32_t)session->reported);
}

/* The peer's service thread is woken by the messages that leave us short of credits. */
static inline void add_data(struct session *session, size_t length)
{
    struct ibv_sge *const pieces = pair_next_pieces(&session->pair);
    const int count = outbox_take(&session->outbox, length, pieces + 1);

    report_consumed(session);
    add_message(session, pieces, count, MID_DATA, sizeof(struct data_header), length,
                session_credits(session) <= CREDITS_LOW + 1 ? pair_solicitation(&session->pair)
                                                            : 0);
    session->mseq.vital = session->mseq.sent;
}

static void add_control(struct session *session, enum mid mid, size_t size)
{
    add_message(session, pair_next_pieces(&session->pair), 0, mid, size, 0,
                pair_solicitation(&session->pair));
}

/* Credits beyond those that the held bytes need. */
static uint32_t spare_credits(const struct session *session)
{
    const size_t needed =
        (session->outbox.held + session->payload_size - 1) / session->payload_size;

    return session_credits(session) - (uint32_t)needed;
}

static bool can_add(const struct session *session, uint32_t keep)
{
    return spare_credits(session) > keep && pair_has_slot(&session->pair);
}

/* A whole packet finds out a hop that is too narrow, before the streams depend on the link. */
static void add_hello(struct session *session)
{
    const size_t fields = session->calls ? sizeof(struct hello) : HELLO_ACK_SIZE;
    const size_t packet = session->pair.packet_size;
    const size_t size = packet > 0 ? packet - sizeof(struct bsdh) : fields;
    struct bsdh *const bsdh = &next_header(session)->bsdh;
    struct ibv_sge *const pieces = pair_next_pieces(&session->pair);

    pieces[1] = (struct ibv_sge){(uintptr_t)&session->stationery->hello, (uint32_t)size,
                                 session->outbox.key};
    session->mseq.sent--; /* so that it comes out as 0 */
    add_message(session, pieces, 1, session->calls ? MID_HELLO : MID_HELLO_ACK, sizeof(struct bsdh),
                size, pair_solicitation(&session->pair));
    /* One of the buffers that a Hello counts is for the HelloAck. */
    if (session->calls)
        bsdh->bufs = htobe16(INBOX_BUFFERS);
    session->owed &= ~(unsigned)OWE_HELLO;
}

static bool take_debt(struct session *session, unsigned debt)
{
    if (!(session->owed & debt) || !can_add(session, KEEP_AFTER_CONTROL))
        return false;
    session->owed &= ~debt;
    session->mseq.vital = session->mseq.sent + 1;
    return true;
}

static void add_loan_messages(struct session *session)
{
    if (take_debt(session, OWE_RD_COMPL)) {
        next_header(session)->rd_compl.length = htobe32((uint32_t)session->fetched);
        add_control(session, MID_RDMA_RD_COMPL, sizeof(struct rd_compl_header));
        session->reported = session->link.consumed;
        session->fetched = 0;
    }
    if (take_debt(session, OWE_SEND_SM))
        add_control(session, MID_SEND_SM, sizeof(struct bsdh));
    if (take_debt(session, OWE_CANCEL))
        add_control(session, MID_SRC_AVAIL_CANCEL, sizeof(struct bsdh));
}

static void add_full_messages(struct session *session)
{
    while (session->outbox.held >= session->payload_size && pair_has_slot(&session->pair))
        add_data(session, session->payload_size);
}

static void add_held(struct session *session)
{
    const bool now = session->owed & (OWE_HELD_NOW | OWE_NOTES);

    add_full_messages(session);
    if (session->outbox.held > 0 && pair_has_slot(&session->pair) &&
        (now || ((session->owed & OWE_HELD) && session_credits(session) > KEEP_AFTER_PARTIAL)))
        add_data(session, session->outbox.held);
    if (session->outbox.held >= session->payload_size)
        session->owed |= OWE_HELD;
    if (session->outbox.held == 0)
        session->owed &= ~(unsigned)(OWE_HELD | OWE_HELD_NOW);
}

/* Counts the unsent notes up to the first that must not wait for the peer, and gives its type. */
static uint32_t count_notes(const struct session *session, uint32_t *last_type)
{
    const struct note_queues *const notes = &session->notes;
    uint32_t next = notes->first_out;

    do
        *last_type = be32toh(session->stationery->notes[next++ % NOTE_QUEUE].type);
    while (next != notes->end_out && *last_type != NOTE_STOP && !note_is_disconn(*last_type));
    return next - notes->first_out;
}

/* Notes that wait for a credit go out with a closing note, on the credit that was kept for it. */
static bool add_notes(struct session *session)
{
    uint32_t type;
    const uint32_t count = count_notes(session, &type);
    const bool closing = type == NOTE_STOP || note_is_disconn(type);

    if (session->outbox.held > 0 || !can_add(session, closing ? 0 : KEEP_AFTER_CONTROL))
        return false;

    const struct wire_note *const queue = session->stationery->notes;
    const uint32_t at = session->notes.first_out % NOTE_QUEUE;
    const uint32_t first = (uint32_t)min_size(count, NOTE_QUEUE - at);
    const uint32_t size = sizeof *queue;
    struct ibv_sge *const pieces = pair_next_pieces(&session->pair);

    pieces[1] = (struct ibv_sge){(uintptr_t)&queue[at], first * size, session->outbox.key};
    pieces[2] = (struct ibv_sge){(uintptr_t)queue, (count - first) * size, session->outbox.key};
    add_message(session, pieces, first < count ? 2 : 1,
                note_is_disconn(type) ? MID_DISCONN : MID_NOTES, sizeof(struct bsdh),
                (size_t)count * size, pair_solicitation(&session->pair) | IBV_SEND_SIGNALED);
    session->mseq.vital = session->mseq.sent;
    session->notes.first_out += count;
    if (session->notes.first_out == session->notes.end_out)
        session->owed &= ~(unsigned)OWE_NOTES;
    return true;
}

/* Packing full buffers would copy a bulk stream twice whenever its reader fell a little behind. */
static bool packing_pays(const struct session *session)
{
    const struct inbox *const inbox = &session->inbox;
    const size_t unpacked = session->link.arrived - session->link.consumed - inbox->packed;

    return unpacked < inbox_parcels(inbox) * inbox->buffer_size / 2 ||
           spare_credits(session) <= KEEP_AFTER_CONTROL;
}

/*
 * An update must grant enough that updates do not feed on each other. The one that may take a
 * reserved credit grants so much that a stopped peer cannot need a second.
 */
static void add_update(struct session *session)
{
    const uint32_t peer_credits = session_peer_credits(session);

    if (peer_credits <= CREDITS_LOW && packing_pays(session))
        inbox_pack(&session->inbox);

    const uint32_t gain = grantable(session) - session->mseq.granted;
    const bool urgent = peer_credits <= KEEP_AFTER_PAYLOAD && gain >= CREDITS_LOW;

    if (peer_credits <= CREDITS_LOW && gain >= CREDITS_LOW / 2)
        session->owed |= OWE_REPORT;
    if (!(session->owed & OWE_REPORT) || !pair_has_slot(&session->pair))
        return;
    if (session->outbox.held > 0) {
        add_data(session, session->outbox.held);
        session->pair.batch[session->pair.batched - 1].send_flags |=
            pair_solicitation(&session->pair);
        session->owed &= ~(unsigned)(OWE_HELD | OWE_HELD_NOW);
    } else if (can_add(session, urgent ? 0 : KEEP_AFTER_CONTROL)) {
        report_consumed(session);
        add_control(session, MID_DATA, sizeof(struct data_header));
    }
}

/* The peer's card answers a Read only after all earlier Sends, and even for a stopped process. */
static void add_probe(struct session *session)
{
    const struct ibv_sge to = {(uintptr_t)&session->stationery->probe,
                               sizeof session->stationery->probe, session->probe_region->lkey};

    if (!session->probing && !pair_has_slot(&session->pair))
        return;
    if (!session->probing)
        pair_add_read(&session->pair, to, session->probe_address, session->probe_key, WORK_PROBE,
                      session->mseq.sent);
    session->probing = true;
    session->owed &= ~(unsigned)OWE_PROBE;
}

static void add_messages(struct session *session)
{
    add_loan_messages(session);
    add_held(session);
    while ((session->owed & OWE_NOTES) && add_notes(session))
        continue;
    add_update(session);
}

static void add_everything_owed(struct session *session)
{
    if (session->owed & OWE_HELLO)
        add_hello(session);
    if (session->greeted)
        add_messages(session);
    if ((session->owed & OWE_PROBE) && (session->greeted || session->calls))
        add_probe(session);
}

/* The credit that such bytes wait for may come while the program is elsewhere. */
static void show_urgency(struct session *session)
{
    struct link *const link = &session->link;
    const bool was_urgent = link->urgent;

    link->urgent = link->no_delay && session->outbox.held > 0;
    if (link->urgent && !was_urgent && link->task)
        service_wake(link->task);
}

static void ring_and_publish(struct session *session)
{
    struct link *const link = &session->link;

    if (session->pair.batched > 0)
        pair_ring(&session->pair);
    link->writable = session_room(session) >= session->fair_share;
    link->holding = session->outbox.held > 0 && !(session->owed & OWE_HELD);
    show_urgency(session);
    link->delivered = session_is_delivered(session);
    session->calm = link->writable && session->timers.ticking && !session->owed &&
                    !link->advertised && !link->has_notes && !session->peer_done;
    session->quick_sends = 0;
    if (UNLIKELY(session->pair.faulty))
        session_fail(session, REASON_LINK_FAILED);
}

void session_transmit(struct session *session)
{
    if (UNLIKELY(session->link.failure != REASON_NONE))
        return;
    if (UNLIKELY(session->owed || session_peer_credits(session) <= CREDITS_LOW))
        add_everything_owed(session);
    ring_and_publish(session);
}

void session_relieve_peer(struct session *session)
{
    if (session_peer_credits(session) <= CREDITS_LOW && inbox_parcels(&session->inbox) > 0) {
        inbox_pack(&session->inbox);
        session_transmit(session);
    }
}

static void accept_bytes(struct session *session, struct cursor *from, size_t length)
{
    for (; length > COPY_STEP; length -= COPY_STEP) {
        outbox_accept(&session->outbox, from, COPY_STEP);
        add_full_messages(session);
        if (session->pair.batched > 0)
            pair_ring(&session->pair);
    }
    outbox_accept(&session->outbox, from, length);
    add_full_messages(session);
}

/* As with Nagle's algorithm, but what is awaited is the card's acknowledgement, not the peer's. */
size_t session_send_any(struct session *session, struct cursor *from)
{
    struct link *const link = &session->link;
    const bool in_burst = session_merges(session);

    session->burst += session->burst < BURST_UNMERGED;
    session_keep_ticking(session);

    const size_t length = min_size(from->left, session_room(session));
    const bool merge = in_burst && pair_awaits_completion(&session->pair);

    if (link->failure != REASON_NONE)
        return 0;
    accept_bytes(session, from, length);
    link->sent += length;
    if (session->outbox.held > 0) {
        if (!merge || session->outbox.held >= session->payload_size) {
            session->owed |= OWE_HELD;
            add_held(session);
        }
        session->timers.merged = true;
        if (session->outbox.held > 0 && !session->timers.merging && !link->no_delay)
            session_start_merging(session);
    }
    if (in_burst && session->pair.batched > 0)
        pair_signal_last(&session->pair);
    ring_and_publish(session);
    return length;
}

void session_flush(struct link *link)
{
    struct session *const session = session_of(link);

    if (session->outbox.held > 0)
        session->owed |= OWE_HELD;
    session_transmit(session);
}

/* SDP's Combined mode wants payload in a SrcAvail. It takes one byte, which the outbox keeps. */
void session_send_advert(struct session *session, const struct loan *loan, uint32_t key)
{
    struct cursor first = cursor_of(loan->base, 1);
    struct ibv_sge *const pieces = pair_next_pieces(&session->pair);
    struct src_avail_header *const header = &next_header(session)->src_avail;

    header->length = htobe32((uint32_t)loan->length);
    header->key = htobe32(key);
    header->address = htobe64((uintptr_t)loan->base);
    outbox_accept(&session->outbox, &first, 1);
    add_message(session, pieces, outbox_take(&session->outbox, 1, pieces + 1), MID_SRC_AVAIL,
                sizeof *header, 1, pair_solicitation(&session->pair));
    session->mseq.vital = session->mseq.sent;
    ring_and_publish(session);
}
