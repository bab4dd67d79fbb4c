#include "rdma/window.h"

static struct window *take(struct pair *pair)
{
    struct window *window = pair->windows;

    while (window < pair->windows + PAIR_WINDOWS && window->is_taken)
        window++;
    if (window == pair->windows + PAIR_WINDOWS)
        return NULL;
    if (!window->ibv) {
        const int state = pair_forbid_cancellation();

        window->ibv = ibv_alloc_mw(pair->pd, IBV_MW_TYPE_2);
        pair_restore_cancellation(state);
    }
    window->is_taken = window->ibv != NULL;
    return window->is_taken ? window : NULL;
}

/* These requests have no piece, so they cannot be made in the batch. */
static void post(struct pair *pair, struct ibv_send_wr *request)
{
    if (pair->batch)
        pair_ring(pair);
    pair->posted++;
    pair_submit(pair, request);
}

struct window *window_bind(struct pair *pair, struct ibv_mw_bind_info what)
{
    struct window *const window = take(pair);

    if (!window)
        return NULL;

    struct ibv_send_wr request = {.wr_id = pair_work_id(WORK_SEND, 0, 0),
                                  .opcode = IBV_WR_BIND_MW,
                                  .bind_mw = {window->ibv, ibv_inc_rkey(window->ibv->rkey), what}};

    post(pair, &request);
    window->ibv->rkey = request.bind_mw.rkey;
    return window;
}

void window_invalidate(struct pair *pair, const struct window *window, uint64_t cookie)
{
    struct ibv_send_wr request = {.wr_id =
                                      pair_work_id(WORK_SEND, pair->posted + 1, (uint32_t)cookie),
                                  .opcode = IBV_WR_LOCAL_INV,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .invalidate_rkey = window->ibv->rkey};

    post(pair, &request);
    pair->signalled = pair->posted;
}

void window_destroy(struct window *window)
{
    pair_destroy_window(window);
    window->is_taken = false;
}
