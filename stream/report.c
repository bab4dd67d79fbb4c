#include "stream/report.h"

#include "base/log.h"
#include "base/self.h"
#include "stream/records.h"
#include "stream/share.h"

#include <inttypes.h>
#include <stdio.h>

#define COUNTS_FORMAT \
    "{\"tcp\":%" PRIu64 ",\"shm\":%" PRIu64 ",\"bcopy\":%" PRIu64 ",\"zcopy\":%" PRIu64 "}"
#define COUNTS(bytes) (bytes)[PATH_TCP], (bytes)[PATH_SHM], (bytes)[PATH_BCOPY], (bytes)[PATH_ZCOPY]

static bool moved_bytes(const struct record *record)
{
    for (int path = 0; path < PATH_COUNT; path++)
        if (record->sent[path] > 0 || record->received[path] > 0)
            return true;
    return false;
}

static void write_line(const struct record *record)
{
    static const char *const carriers[] = {
        [CARRIER_TCP] = "tcp", [CARRIER_SHM] = "shm", [CARRIER_RDMA] = "rdma"};
    char local[ENDPOINT_TEXT_SIZE];
    char peer[ENDPOINT_TEXT_SIZE];
    char reason[32] = "null";
    char line[640];

    if (record->reason != REASON_NONE)
        snprintf(reason, sizeof reason, "\"%s\"", reason_word(record->reason));
    const int length = snprintf(
        line, sizeof line,
        "{\"pid\":%d,\"local\":\"%s\",\"peer\":\"%s\",\"carrier\":\"%s\",\"reason\":%s,"
        "\"sent\":" COUNTS_FORMAT ",\"received\":" COUNTS_FORMAT "}\n",
        self_pid(), endpoint_format(&record->local, local), endpoint_format(&record->peer, peer),
        carriers[record->carrier], reason, COUNTS(record->sent), COUNTS(record->received));

    if (settings.report)
        log_append(settings.report, line, (size_t)length);
    if (settings.summary)
        log_append(settings.summary, line, (size_t)length);
}

void report_connection(struct conn *conn)
{
    if (!report_is_wanted() || conn->phase == PHASE_UNCONNECTED)
        return;

    const struct record record = records_snapshot(conn);
    const bool moved = moved_bytes(&record);

    if (conn->share ? share_takes_report(conn, moved) : moved || conn->must_report)
        write_line(&record);
    /* After an exec that failed, the connection goes on and is reported again. */
    conn->must_report = false;
    conn->miscounted = true;
    memset(conn->record->sent, 0, sizeof record.sent);
    memset(conn->record->received, 0, sizeof record.received);
}
