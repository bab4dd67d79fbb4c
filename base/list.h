/* An intrusive doubly linked list. All zeroes is an empty list, and a node that is in none. */
#pragma once

#include "base/compiler.h"

#include <stdbool.h>

struct list_node {
    struct list_node *next;
    struct list_node *previous;
    bool listed;
};

struct list {
    struct list_node *first;
    struct list_node *last;
    size_t length;
};

/* The body may remove `node`, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `node` is a name */
#define LIST_EACH(node, list)                                                          \
    for (struct list_node *node = (list)->first, *node##_next = list_next(node); node; \
         node = node##_next, node##_next = list_next(node))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct list_node *list_next(const struct list_node *node)
{
    return node ? node->next : NULL;
}

static inline void list_append(struct list *list, struct list_node *node)
{
    *node = (struct list_node){.previous = list->last, .listed = true};
    *(list->last ? &list->last->next : &list->first) = node;
    list->last = node;
    list->length++;
}

static inline void list_prepend(struct list *list, struct list_node *node)
{
    *node = (struct list_node){.next = list->first, .listed = true};
    *(list->first ? &list->first->previous : &list->last) = node;
    list->first = node;
    list->length++;
}

/* Does nothing to a node that is in no list. */
static inline void list_remove(struct list *list, struct list_node *node)
{
    if (!node->listed)
        return;
    *(node->previous ? &node->previous->next : &list->first) = node->next;
    *(node->next ? &node->next->previous : &list->last) = node->previous;
    *node = (struct list_node){0};
    list->length--;
}
