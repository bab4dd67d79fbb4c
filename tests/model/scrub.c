#include "tests/model/scrub.h"

static void scrub_writer(struct stream *stream)
{
    struct tx *tx = &stream->tx;

    if (tx->state >= TX_CHANNEL)
        tx->reader_was_at = tx->hold_size = 0;
    if (tx->state != TX_LEAVING)
        stream->view.released = tx->state == TX_CHANNEL && tx->fin ? stream->view.released : 0;
    if (tx->state == TX_CHANNEL && tx->fin == FIN_NONE)
        stream->view.extent = 0;
    if (tx->state != TX_BACK)
        return;
    tx->replay_at = tx->stop_at = tx->replay_from = stream->view.extent = 0;
    tx->cannot_replay = false;
    memset(&tx->record, 0, sizeof tx->record);
    if (stream->backlog == 0 && tx->flush != FLUSH_MADE) {
        tx->tcp_written = 0;
        tx->has_widened = false;
    }
}

static void scrub_reader(struct stream *stream)
{
    struct rx *rx = &stream->rx;

    stream->view.consumed = 0;
    if (rx->state >= RX_CHANNEL)
        rx->request_at = NOWHERE;
    if (rx->state > RX_CHANNEL)
        stream->view.arrived = 0;
    if (rx->state > RX_ORPHANED)
        rx->marker[0] = rx->marker[1] = 0;
    if (rx->state > RX_REPLAY)
        rx->stop_at = 0;
    if (rx->state != RX_BACK)
        return;
    rx->replay_at = rx->replay_from = rx->replay_end = 0;
    if (!rx->writer_has_shut)
        rx->position = rx->end = 0;
}

void scrub(struct stream *stream)
{
    scrub_writer(stream);
    scrub_reader(stream);
    if (stream->reason)
        stream->reason = REASON_STALL;
    stream->detail = detail_plain(stream->reason);
    stream->failed_for = DETAIL_NONE;
}
