/* Objects by number. Numbers only rise, until they run out of bits, so a stale one finds nothing.
 */
#include "tests/simcard/card/card.h"

#define FIRST_NUMBER 0x100
#define NUMBER_LIMIT (1U << 24)

uint32_t table_add(struct table *table, void *object)
{
    uint32_t number = table->last;

    REQUIRE(table->count++ < TABLE_SLOTS, "more than %d objects of one kind", TABLE_SLOTS);
    do
        number = MAX((number + 1) % NUMBER_LIMIT, FIRST_NUMBER);
    while (table->slots[number % TABLE_SLOTS].object);
    table->slots[number % TABLE_SLOTS] = (struct table_slot){number, object};
    return table->last = number;
}

void table_remove(struct table *table, uint32_t number)
{
    table->slots[number % TABLE_SLOTS] = (struct table_slot){0};
    table->count--;
}

void *table_find(const struct table *table, uint32_t number)
{
    const struct table_slot *const slot = &table->slots[number % TABLE_SLOTS];

    return slot->number == number ? slot->object : NULL;
}
