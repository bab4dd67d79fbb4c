#include "stats/report.h"

#include "base/os/log.h"
#include "base/os/self.h"
#include "stats/json.h"

bool report_has_bytes(const struct record *record)
{
    for (int path = 0; path < PATH_COUNT; path++)
        if (record->sent[path] > 0 || record->received[path] > 0)
            return true;
    return false;
}

void report_write(const struct record *record)
{
    struct json line = {0};

    json_record(&line, self_pid(), record);
    json_end(&line, "\n");
    log_append(LOG_FILE_REPORT, line.text, line.length);
    log_append(LOG_FILE_SUMMARY, line.text, line.length);
}
