#include "tests/model/world.h"

#include "tests/model/verdict.h"

#include <endian.h>
#include <string.h>

struct scenario scenario;

/* Both ends draw the same secret, so there is only one. */
static uint64_t tag;

void queue_add(struct queue *queue, unsigned item)
{
    if (expect(queue->length < sizeof queue->at && item <= UINT8_MAX, "the model is too small"))
        queue->at[queue->length++] = (uint8_t)item;
}

uint8_t queue_take(struct queue *queue)
{
    const uint8_t first = queue->at[0];

    memmove(queue->at, queue->at + 1, sizeof queue->at - 1);
    queue->at[sizeof queue->at - 1] = 0;
    queue->length--;
    return first;
}

void queue_prepend(struct queue *queue, const uint8_t *items, unsigned count)
{
    if (!expect(queue->length + count <= sizeof queue->at, "the model is too small"))
        return;
    memmove(queue->at + count, queue->at, queue->length);
    memcpy(queue->at, items, count);
    queue->length += count;
}

uint64_t token_to_word(uint8_t token)
{
    return token == TOKEN_TAG ? tag : htole64(token);
}

uint8_t token_of_word(uint64_t word)
{
    if (le64toh(word) < TOKEN_TAG)
        return (uint8_t)le64toh(word);
    tag = word;
    return TOKEN_TAG;
}
