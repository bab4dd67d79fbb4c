#include "tests/model/describe.h"

#include "tests/model/verdict.h"

#include <inttypes.h>

/* The word at `place` in a list with a space after each. */
static void describe_word(const char *before, const char *list, unsigned place)
{
    for (; place > 0 && *list; place--)
        list = strchr(list, ' ') + 1;
    trace("%s%.*s", before, (int)strcspn(list, " "), list);
}

static void describe_message(const struct control_message *message)
{
    describe_word(" ",
                  "? OFFER SAMPLE SAMPLE_MISSED DIGEST PROOF SECRET SHIFT READY SHUTDOWN LEAVE "
                  "STOP REPLAY RETURN END KEPT ",
                  message->type);
    trace("(%u,%u)", (uint8_t)message->value[0], (uint8_t)message->value[1]);
}

void describe_action(const struct stream_action *action)
{
    if (!verdict.is_tracing)
        return;
    describe_word(" ",
                  "post inspect measure swallow save decline withdraw reclaim prepend flush "
                  "release discard widen push send-fin fail reset ",
                  action->type);
    if (action->type == ACTION_POST)
        describe_message(&action->message);
}

void describe_look(const struct look *look, const struct stream *after)
{
    if (!verdict.is_tracing)
        return;
    trace(" sees");
    for (size_t i = 0; i < look->message_count; i++)
        describe_message(&look->messages[i]);
    trace("%s%s", look->view.failure ? " death" : "", look->view.delivered ? " delivery" : "");
    describe_word(" -> rx ", "TCP OFFERED CHANNEL ORPHANED REPLAY DRAINING BACK ", after->rx.state);
    describe_word(", tx ",
                  "TCP HELD_FOR_PROOF PROVING HELD_FOR_SHIFT CHANNEL LEAVING ANNOUNCED REPLAYING "
                  "ENDING KEEPING CUTTING DOOMED BACK ",
                  after->tx.state);
    trace(";");
}
