/* librdmacm and libibverbs, which load on need so that Shunt itself links libc alone. */
#pragma once

#include "base/endpoint.h"
#include "base/reason.h"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

/*
 * Every symbol that Shunt takes from the two libraries. Posting, polling and arming are inline
 * functions of verbs.h, which go through ibv_context.ops.
 */
/* clang-format off */
#define VERBS_CALLS(X) \
    X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device) X(ibv_close_device) \
    X(ibv_get_device_guid) X(ibv_query_device) X(ibv_query_port) \
    X(ibv_get_async_event) X(ibv_ack_async_event) \
    X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr) X(ibv_dereg_mr) \
    X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) \
    X(ibv_create_cq) X(ibv_destroy_cq) X(ibv_get_cq_event) X(ibv_ack_cq_events) \
    X(ibv_create_qp) X(ibv_modify_qp) X(ibv_destroy_qp)

#define CM_CALLS(X) \
    X(rdma_create_event_channel) X(rdma_destroy_event_channel) \
    X(rdma_get_cm_event) X(rdma_ack_cm_event) X(rdma_create_id) X(rdma_destroy_id) \
    X(rdma_bind_addr) X(rdma_listen) X(rdma_resolve_addr) \
    X(rdma_resolve_route) X(rdma_init_qp_attr) X(rdma_connect) X(rdma_establish) \
    X(rdma_accept) X(rdma_reject) X(rdma_notify) X(rdma_set_option)
/* clang-format on */

/* Headers before version 28 lack it, and it is only a hint. */
#ifndef IBV_ACCESS_OPTIONAL_FIRST
#define IBV_ACCESS_RELAXED_ORDERING 0
#endif

/* verbs.h hides these two functions behind macros, which call symbols that are not listed. */
#undef ibv_query_port
#undef ibv_reg_mr

struct rdma_library {
#define X(name) __typeof__(&name) name; /* NOLINT(bugprone-macro-parentheses) */
    VERBS_CALLS(X)
    CM_CALLS(X)
#undef X
};

/* Valid once library_load() has succeeded. */
extern struct rdma_library rdma;

/* REASON_NONE, REASON_NO_LIBRARY or REASON_MEMLOCK. One thread at a time. */
enum reason library_load(void);

/* What went wrong in the last library_load() that failed. */
const char *library_fault(void);

/* Whether the program had loaded librdmacm for itself, and so may know its descriptors. */
bool library_is_shared(void);

/*
 * Whether a forked child gets copies of pinned pages, or none. Else a kernel before 5.12 copies on
 * the parent's next write, after which the card would work on the child's pages.
 */
bool library_pins_survive_fork(void);

/* Whether a forked child lacks every registered page, so that none may be the program's. */
bool library_hides_pins_from_children(void);

/* In a child whose parent had a card open. */
void library_after_fork_with_pins(void);

/* ibv_open_device(), but it fails at once if the device's node is barred. */
struct ibv_context *library_open_device(struct ibv_device *device);

/* Whether binding an id of `channel` to `local` would wait for a device whose node is barred. */
bool library_bars_address(const struct rdma_event_channel *channel, const union endpoint *local);

/* Moves a descriptor that a library keeps in `*fd` up among Shunt's own. */
bool library_move_fd(int *fd);

/* As library_move_fd(), and makes it non-blocking. */
bool library_move_event_fd(int *fd);
