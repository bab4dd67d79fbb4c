#include "cli/stat_formats.h"

#include "base/reason.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define CELL_SIZE HARMLESS_SIZE(RECORD_DEVICE_SIZE)

enum column {
    COLUMN_PROGRAM,
    COLUMN_PID,
    COLUMN_LOCAL,
    COLUMN_PEER,
    COLUMN_CARRIER,
    COLUMN_DEVICE,
    COLUMN_SENT,
    COLUMN_RECEIVED,
    COLUMN_SEND_RATE,
    COLUMN_RECEIVE_RATE,
    COLUMN_COUNT,
};

struct row {
    char cells[COLUMN_COUNT][CELL_SIZE];
    char why[CELL_SIZE];
};

static const struct row heading = {
    {"Program", "PID", "Local", "Peer", "Carrier", "Device", "Sent", "Received", "Sent/s",
     "Received/s"},
    "Why TCP",
};

static uint64_t total(const uint64_t bytes[PATH_COUNT])
{
    uint64_t sum = 0;

    for (unsigned path = 0; path < PATH_COUNT; path++)
        sum += bytes[path];
    return sum;
}

static void fill_row(struct row *row, const struct connection *connection)
{
    const struct record *record = &connection->record;

    snprintf(row->cells[COLUMN_PROGRAM], CELL_SIZE, "%s", connection->program);
    snprintf(row->cells[COLUMN_PID], CELL_SIZE, "%d", connection->pid);
    endpoint_format(&record->local, row->cells[COLUMN_LOCAL]);
    endpoint_format(&record->peer, row->cells[COLUMN_PEER]);
    snprintf(row->cells[COLUMN_CARRIER], CELL_SIZE, "%s",
             words_carrier(connection_carrier(connection)));
    snprintf(row->cells[COLUMN_DEVICE], CELL_SIZE, "%s",
             connection->device[0] ? connection->device : "-");
    words_paths(record->sent, row->cells[COLUMN_SENT]);
    words_paths(record->received, row->cells[COLUMN_RECEIVED]);
    words_amount(total(connection->send_rate), row->cells[COLUMN_SEND_RATE]);
    words_amount(total(connection->receive_rate), row->cells[COLUMN_RECEIVE_RATE]);
    if (record->reason == REASON_NONE)
        snprintf(row->why, CELL_SIZE, "-");
    else if (record->carrier == CARRIER_TCP)
        snprintf(row->why, CELL_SIZE, "%s", reason_text(record->reason));
    else
        snprintf(row->why, CELL_SIZE, "back from %s: %s", words_carrier(record->carrier),
                 reason_text(record->reason));
}

static void widen(int widths[COLUMN_COUNT], const struct row *row)
{
    for (enum column column = 0; column < COLUMN_COUNT; column++)
        if (widths[column] < (int)strlen(row->cells[column]))
            widths[column] = (int)strlen(row->cells[column]);
}

static void print_row(const struct row *row, const int widths[COLUMN_COUNT], bool rates)
{
    for (enum column column = 0; column < (rates ? COLUMN_COUNT : COLUMN_SEND_RATE); column++)
        printf("%-*s  ", widths[column], row->cells[column]);
    puts(row->why);
}

void stat_print_table(const struct connections *connections)
{
    int widths[COLUMN_COUNT] = {0};
    struct row row;

    widen(widths, &heading);
    for (size_t i = 0; i < connections->count; i++) {
        fill_row(&row, &connections->items[i]);
        widen(widths, &row);
    }
    print_row(&heading, widths, connections->has_rates);
    for (size_t i = 0; i < connections->count; i++) {
        fill_row(&row, &connections->items[i]);
        print_row(&row, widths, connections->has_rates);
    }
}

/* All text has been through words_harmless(), so backslashes are all that is left to escape. */
static void print_quoted(const char *before, const char *text)
{
    printf("%s\"", before);
    for (; *text; text++) {
        if (*text == '\\')
            putchar('\\');
        putchar(*text);
    }
    putchar('"');
}

static void print_json_string(const char *key, const char *text)
{
    printf(",\"%s\":", key);
    if (text && *text)
        print_quoted("", text);
    else
        fputs("null", stdout);
}

static void print_json_paths(const char *key, const uint64_t bytes[PATH_COUNT])
{
    printf(",\"%s\":", key);
    for (unsigned path = 0; path < PATH_COUNT; path++)
        printf("%c\"%s\":%" PRIu64, path ? ',' : '{', words_path(path), bytes[path]);
    putchar('}');
}

static void print_json_object(const struct connection *connection, bool rates)
{
    const struct record *record = &connection->record;
    char address[ENDPOINT_TEXT_SIZE];

    printf("{\"pid\":%d,\"id\":%" PRIu64, connection->pid, record->serial);
    print_json_string("program", connection->program);
    print_json_string("role", record->accepted ? "server" : "client");
    print_json_string("local", endpoint_format(&record->local, address));
    print_json_string("peer", endpoint_format(&record->peer, address));
    print_json_string("carrier", words_carrier(record->carrier));
    print_json_string("sending_on", words_carrier(record->sending_on));
    print_json_string("receiving_on", words_carrier(record->receiving_on));
    print_json_string("device", connection->device);
    print_json_string("reason", reason_word(record->reason));
    print_json_string("explanation", reason_text(record->reason));
    print_json_paths("sent", record->sent);
    print_json_paths("received", record->received);
    if (rates) {
        print_json_paths("sent_per_second", connection->send_rate);
        print_json_paths("received_per_second", connection->receive_rate);
    }
    putchar('}');
}

void stat_print_json(const struct connections *connections)
{
    putchar('[');
    for (size_t i = 0; i < connections->count; i++) {
        if (i)
            putchar(',');
        print_json_object(&connections->items[i], connections->has_rates);
    }
    puts("]");
}

static void describe_metric(const char *name, const char *type, const char *help)
{
    printf("# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void begin_series(const char *name, const struct connection *connection)
{
    char address[ENDPOINT_TEXT_SIZE];

    printf("%s{pid=\"%d\",id=\"%" PRIu64 "\"", name, connection->pid, connection->record.serial);
    print_quoted(",program=", connection->program);
    print_quoted(",local=", endpoint_format(&connection->record.local, address));
    print_quoted(",peer=", endpoint_format(&connection->record.peer, address));
}

static void print_counts(const struct connections *connections)
{
    describe_metric("shunt_connections", "gauge", "Open connections, by what carries them now.");
    for (unsigned carrier = CARRIER_TCP; carrier <= CARRIER_RDMA; carrier++) {
        size_t count = 0;

        for (size_t i = 0; i < connections->count; i++)
            count += connection_carrier(&connections->items[i]) == carrier;
        printf("shunt_connections{carrier=\"%s\"} %zu\n", words_carrier(carrier), count);
    }
}

static void print_infos(const struct connections *connections)
{
    const char *const name = "shunt_connection_info";

    describe_metric(name, "gauge", "What carries a connection now, and why if that is TCP.");
    for (size_t i = 0; i < connections->count; i++) {
        const struct connection *connection = &connections->items[i];
        const char *const reason = reason_word(connection->record.reason);

        begin_series(name, connection);
        print_quoted(",carrier=", words_carrier(connection_carrier(connection)));
        print_quoted(",device=", connection->device);
        print_quoted(",reason=", reason ? reason : "");
        puts("} 1");
    }
}

static void print_bytes(const struct connections *connections, bool sent)
{
    const char *const name =
        sent ? "shunt_connection_sent_bytes_total" : "shunt_connection_received_bytes_total";

    describe_metric(name, "counter",
                    sent ? "Payload sent, by path." : "Payload received, by path.");
    for (size_t i = 0; i < connections->count; i++) {
        const struct connection *connection = &connections->items[i];
        const uint64_t *bytes = sent ? connection->record.sent : connection->record.received;

        for (unsigned path = 0; path < PATH_COUNT; path++) {
            begin_series(name, connection);
            printf(",path=\"%s\"} %" PRIu64 "\n", words_path(path), bytes[path]);
        }
    }
}

void stat_print_prometheus(const struct connections *connections)
{
    print_counts(connections);
    print_infos(connections);
    print_bytes(connections, true);
    print_bytes(connections, false);
}
