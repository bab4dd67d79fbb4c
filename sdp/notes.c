/* The streams' notes: queued for sending, and kept after they arrive. */
#include "sdp/session.h"

void session_post(struct link *link, const struct note *note)
{
    struct session *const session = session_of(link);
    struct note_queues *const notes = &session->notes;

    if (notes->end_out - notes->first_out == LINK_NOTES_MAX)
        session_fail(session, REASON_PROTOCOL);
    if (link->failure != REASON_NONE) {
        link->delivered = false;
        return;
    }
    session->stationery->notes[notes->end_out++ % NOTE_QUEUE] = (struct wire_note){
        .type = htobe32(note->type),
        .value = {htobe64(note->value[0]), htobe64(note->value[1]), htobe64(note->value[2])},
    };
    session->owed |= OWE_NOTES;
    session->sending_over |= note_is_disconn(note->type);
    session_keep_ticking(session);
    if (pair_has_slot(&session->pair))
        session_transmit(session);
    else
        session_progress(link, LINK_UNATTENDED);
}

/* A DisConn stays out of sight while a fetch is open, which would move `arrived` after it. */
void session_show_notes(struct session *session)
{
    const struct note_queues *const notes = &session->notes;

    session->link.has_notes =
        notes->first_in != notes->end_in &&
        !(session->sink.loan &&
          note_is_disconn(notes->taken_in[notes->first_in % LINK_NOTES_MAX].type));
}

bool session_take_note(struct link *link, struct note *note)
{
    struct session *const session = session_of(link);
    struct note_queues *const notes = &session->notes;

    session_show_notes(session);
    if (!link->has_notes)
        return false;
    *note = notes->taken_in[notes->first_in++ % LINK_NOTES_MAX];
    session_show_notes(session);
    return true;
}

/* A DisConn withdraws an advert too. */
static void take_disconn(struct session *session)
{
    session->peer_done = true;
    session_src_avail_cancel(session);
    if (session->link.consumed == session->link.arrived &&
        session->link.consumed != session->reported)
        session->owed |= OWE_REPORT;
}

bool session_notes_arrived(struct session *session, enum mid mid, const char *body, size_t length)
{
    struct note_queues *const notes = &session->notes;
    const struct wire_note *const wire = (const struct wire_note *)body;
    const size_t count = length / sizeof *wire;

    if (count == 0 || length % sizeof *wire != 0 ||
        count > LINK_NOTES_MAX - (notes->end_in - notes->first_in))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (note_is_disconn(be32toh(wire[i].type)) != (mid == MID_DISCONN && i == count - 1))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        notes->taken_in[notes->end_in++ % LINK_NOTES_MAX] = (struct note){
            .type = be32toh(wire[i].type),
            .value = {be64toh(wire[i].value[0]), be64toh(wire[i].value[1]),
                      be64toh(wire[i].value[2])},
        };
    }
    if (mid == MID_DISCONN)
        take_disconn(session);
    session_show_notes(session);
    return true;
}
