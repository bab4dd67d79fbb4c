#include "stream/notes.h"

#include "stream/engine.h"
#include "stream/proof.h"
#include "stream/rx.h"
#include "stream/tx.h"

void notes_post(struct conn *conn, enum note_type type, uint64_t first, uint64_t second,
                uint64_t third)
{
    const struct note note = {type, {first, second, third}};

    if (conn_has_live_link(conn))
        conn->link->ops->post(conn->link, &note);
}

static bool on_offer(struct conn *conn)
{
    const bool is_first = !conn->tx.offered;

    conn->tx.offered = true;
    return is_first;
}

static bool on_hand_back(struct conn *conn, uint64_t reason)
{
    conn_begin_hand_back(conn, reason > REASON_NONE && reason < REASON_COUNT ? (enum reason)reason
                                                                             : REASON_ESCAPE);
    return true;
}

static bool take(struct conn *conn, const struct note *note)
{
    switch (note->type) {
    case NOTE_OFFER:
        return on_offer(conn);
    case NOTE_SAMPLE:
    case NOTE_SAMPLE_MISSED:
    case NOTE_DIGEST:
    case NOTE_PROOF:
    case NOTE_SECRET:
        return proof_on_note(conn, note);
    case NOTE_SHIFT:
        return rx_on_shift(conn, note);
    case NOTE_READY:
        return tx_on_ready(conn);
    case NOTE_SHUTDOWN:
        conn->edges++;
        return rx_on_shutdown(conn);
    case NOTE_CLOSE:
        conn->edges++;
        return rx_on_close(conn);
    case NOTE_STOP:
        return tx_on_stop(conn, note->value[0], note->value[1] != 0);
    case NOTE_RESUMED:
        return rx_on_resumed(conn);
    case NOTE_HAND_BACK:
        return on_hand_back(conn, note->value[0]);
    default:
        return false;
    }
}

void notes_take_all(struct conn *conn)
{
    struct note note;

    while (conn_has_live_link(conn) && conn->link->ops->take_note(conn->link, &note)) {
        if (!take(conn, &note)) {
            conn_log(conn, "note %u is malformed or out of turn", note.type);
            conn_fail_link(conn, REASON_PROTOCOL);
        }
    }
    conn_wake(conn);
}
