#include "event/timers.h"

/* `above` is the parent of a first child, and the previous sibling of any other. */
static struct task *meld(struct task *a, struct task *b)
{
    if (!a || !b)
        return a ? a : b;

    struct task *parent = b->due < a->due ? b : a;
    struct task *child = parent == a ? b : a;

    child->sibling = parent->child;
    if (child->sibling)
        child->sibling->above = child;
    child->above = parent;
    parent->child = child;
    return parent;
}

static struct task *pop(struct task **siblings)
{
    struct task *first = *siblings;

    if (first) {
        *siblings = first->sibling;
        first->sibling = first->above = NULL;
    }
    return first;
}

static struct task *meld_siblings(struct task *siblings)
{
    struct task *pairs = NULL;
    struct task *root = NULL;

    while (siblings) {
        struct task *first = pop(&siblings);
        struct task *pair = meld(first, pop(&siblings));

        pair->sibling = pairs;
        pairs = pair;
    }
    while (pairs)
        root = meld(root, pop(&pairs));
    return root;
}

struct task *timers_add(struct task *root, struct task *task)
{
    task->child = task->sibling = task->above = NULL;
    return meld(root, task);
}

struct task *timers_remove(struct task *root, struct task *task)
{
    struct task *children = meld_siblings(task->child);

    if (task == root)
        return children;
    *(task->above->child == task ? &task->above->child : &task->above->sibling) = task->sibling;
    if (task->sibling)
        task->sibling->above = task->above;
    return meld(root, children);
}
