#include "bcopy/inbox.h"

_Static_assert(WORK_RECEIVE == 0 && _Alignof(struct receive) >= 4, "see enum work");

OUT_OF_LINE void inbox_renew(struct inbox *inbox, struct receive *receive)
{
    const struct bank *const bank = &inbox->banks.now;

    inbox->stale -= receive->piece.length != bank->size;
    receive->piece =
        (struct ibv_sge){(uintptr_t)bank_buffer(bank, (size_t)(receive - inbox->receives)),
                         (uint32_t)bank->size, bank->key};
}

void inbox_switch(struct inbox *inbox, struct bank *next)
{
    banks_switch(&inbox->banks, next);
    inbox->stale = BANK_BUFFERS;
}

bool inbox_open(struct inbox *inbox, struct pair *pair)
{
    inbox->pair = pair;
    if (!bank_open(&inbox->banks.least, pair, BUFFER_LEAST))
        return false;
    inbox_switch(inbox, &(struct bank){0});
    for (struct receive *each = inbox->receives; each < inbox->receives + BANK_BUFFERS; each++) {
        each->request =
            (struct ibv_recv_wr){.wr_id = (uintptr_t)each, .sg_list = &each->piece, .num_sge = 1};
        inbox_repost(inbox, each);
    }
    inbox->reposted = 0;
    return true;
}

void inbox_pack(struct inbox *inbox)
{
    for (struct receive *each = inbox->receives; each < inbox->receives + BANK_BUFFERS; each++) {
        if (each->loan.store) {
            store_end_loan(&each->loan);
            inbox_repost(inbox, each);
        }
    }
}

void inbox_release(struct inbox *inbox, struct store *store, uint64_t offset)
{
    store->from = offset;
    for (struct loan *loan; (loan = store_take_spent_loan(store));)
        inbox_repost(inbox, CONTAINER_OF(loan, struct receive, loan));
}
