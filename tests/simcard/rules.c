/* Tests the card itself: each rule is broken in a child, which the card must stop with its name. */
#include "base/clock.h"
#include "base/compiler.h"
#include "tests/simcard/simcard.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#undef ibv_reg_mr

#define SLOTS 4
#define INLINE_LIMIT 48
#define LONG 100000 /* several pieces on the wire */
#define HANG_SECONDS 60
#define CALLER_CLASS 104
#define LISTENER_CLASS 32
#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define MUST(condition) ((condition) ? (void)0 : (void)(fputs(#condition, stderr), exit(1)))

struct host {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *region;
    char memory[LONG];
};

static struct host caller, listener;
static struct simcard_settings settings;
static struct sockaddr_in listening_at;

static void take_event(struct host *host, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;

    MUST(rdma_get_cm_event(host->channel, &event) == 0 && event->event == type);
    host->id = event->id;
    rdma_ack_cm_event(event);
}

static void move_to(struct host *host, enum ibv_qp_state state)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask;

    MUST(rdma_init_qp_attr(host->id, &attributes, &mask) == 0);
    MUST(ibv_modify_qp(host->qp, &attributes, mask) == 0);
}

static void make_ready(struct host *host)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
        move_to(host, state);
}

static struct ibv_qp *make_queue_pair(struct host *host)
{
    struct ibv_qp_init_attr wanted = {.send_cq = host->cq,
                                      .recv_cq = host->cq,
                                      .cap = {SLOTS, 2 * SLOTS, 1, 1, INLINE_LIMIT},
                                      .qp_type = IBV_QPT_RC};

    return ibv_create_qp(host->pd, &wanted);
}

static struct rdma_conn_param equip(struct host *host)
{
    host->pd = ibv_alloc_pd(host->id->verbs);
    host->cq = ibv_create_cq(host->id->verbs, 3 * SLOTS, NULL, NULL, 0);
    host->qp = make_queue_pair(host);
    host->region = ibv_reg_mr(host->pd, host->memory, sizeof host->memory,
                              IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    move_to(host, IBV_QPS_INIT);
    return (struct rdma_conn_param){
        .responder_resources = 1, .initiator_depth = 1, .qp_num = host->qp->qp_num};
}

static struct sockaddr_in open_host(struct host *host, const char *text)
{
    struct sockaddr_in address = {
        AF_INET, htons(host == &listener ? 7 : 0), {inet_addr(text)}, {0}};

    host->channel = rdma_create_event_channel();
    MUST(rdma_create_id(host->channel, &host->id, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_bind_addr(host->id, (struct sockaddr *)&address) == 0);
    return address;
}

static void set_class(struct host *host, uint8_t class)
{
    MUST(rdma_set_option(host->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, sizeof class) == 0);
}

static void call_listener(struct sockaddr_in address)
{
    struct rdma_conn_param parameters;

    open_host(&caller, "192.0.2.1");
    set_class(&caller, CALLER_CLASS);
    MUST(rdma_resolve_addr(caller.id, NULL, (struct sockaddr *)&address, 1) == 0);
    take_event(&caller, RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(caller.id, 1) == 0);
    take_event(&caller, RDMA_CM_EVENT_ROUTE_RESOLVED);
    parameters = equip(&caller);
    MUST(rdma_connect(caller.id, &parameters) == 0);
    take_event(&listener, RDMA_CM_EVENT_CONNECT_REQUEST);
    parameters = equip(&listener);
    make_ready(&listener);
    MUST(rdma_accept(listener.id, &parameters) == 0);
    take_event(&caller,
               settings.iwarp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE);
    if (!settings.iwarp) {
        make_ready(&caller);
        MUST(rdma_establish(caller.id) == 0);
    }
}

static struct sockaddr_in connect_hosts(void)
{
    const struct sockaddr_in address = open_host(&listener, "192.0.2.2");

    set_class(&listener, LISTENER_CLASS);
    MUST(rdma_listen(listener.id, 1) == 0);
    call_listener(address);
    return address;
}

static void offer_receives(struct host *host, int count, uint32_t length)
{
    struct ibv_sge piece = {(uintptr_t)host->memory, length, host->region->lkey};
    struct ibv_recv_wr request = {.sg_list = &piece, .num_sge = 1}, *refused;

    while (count-- > 0)
        MUST(ibv_post_recv(host->qp, &request, &refused) == 0);
}

/* A Read or Write is of the listener's memory. */
static void post(struct host *host, enum ibv_wr_opcode opcode, uint32_t length, unsigned flags)
{
    struct ibv_sge piece = {(uintptr_t)host->memory, length, host->region->lkey};
    struct ibv_send_wr request = {.sg_list = &piece,
                                  .num_sge = 1,
                                  .opcode = opcode,
                                  .send_flags = flags,
                                  .wr.rdma = {(uintptr_t)listener.memory, listener.region->rkey}};
    struct ibv_send_wr *refused;

    MUST(ibv_post_send(host->qp, &request, &refused) == 0);
}

static void send_many(int count, unsigned flags)
{
    offer_receives(&listener, count, 8);
    while (count-- > 0)
        post(&caller, IBV_WR_SEND, 8, flags);
}

static enum ibv_wc_status next_status(struct host *host)
{
    struct ibv_wc completion;

    MUST(ibv_poll_cq(host->cq, 1, &completion) == 1);
    return completion.status;
}

static struct ibv_wc await_success(struct host *host)
{
    struct ibv_wc completion;

    while (ibv_poll_cq(host->cq, 1, &completion) == 0)
        sched_yield();
    MUST(completion.status == IBV_WC_SUCCESS);
    return completion;
}

static bool is_quiet(struct host *host)
{
    struct ibv_wc completion;

    return ibv_poll_cq(host->cq, 1, &completion) == 0;
}

static void polling_frees_slots(void)
{
    send_many(SLOTS - 1, 0);
    send_many(1, IBV_SEND_SIGNALED);
    MUST(next_status(&caller) == IBV_WC_SUCCESS);
    send_many(SLOTS, IBV_SEND_SIGNALED);
}

static void completions_can_be_rationed(void)
{
    simcard_ration(caller.qp->qp_num, 0);
    send_many(3, IBV_SEND_SIGNALED);
    MUST(next_status(&listener) == IBV_WC_SUCCESS && is_quiet(&caller));
    simcard_ration(caller.qp->qp_num, 1);
    MUST(next_status(&caller) == IBV_WC_SUCCESS && is_quiet(&caller));
    simcard_break(caller.qp->qp_num, IBV_WC_RETRY_EXC_ERR);
    MUST(next_status(&caller) == IBV_WC_RETRY_EXC_ERR);
    MUST(next_status(&caller) == IBV_WC_WR_FLUSH_ERR);
}

static void an_excused_send_fails_a_small_receive(void)
{
    simcard_excuse(caller.qp->qp_num);
    offer_receives(&listener, 1, 7);
    post(&caller, IBV_WR_SEND, 8, 0);
    MUST(next_status(&listener) == IBV_WC_LOC_LEN_ERR);
}

static void unpolled_sends(void)
{
    send_many(SLOTS + 1, IBV_SEND_SIGNALED);
}

static void unsignalled_sends(void)
{
    send_many(SLOTS, 0);
}

static void send_without_receive(void)
{
    post(&caller, IBV_WR_SEND, 8, 0);
}

static void send_into_small_receive(void)
{
    offer_receives(&listener, 1, 7);
    post(&caller, IBV_WR_SEND, 8, 0);
}

static void large_inline(void)
{
    post(&caller, IBV_WR_SEND, INLINE_LIMIT + 1, IBV_SEND_INLINE);
}

static void send_beyond_region(void)
{
    post(&caller, IBV_WR_SEND, sizeof caller.memory + 1, 0);
}

static void listener_sends_first(void)
{
    offer_receives(&caller, 1, 8);
    post(&listener, IBV_WR_SEND, 8, 0);
}

static void read_into_local_region(void)
{
    listener.memory[7] = 'x';
    post(&caller, IBV_WR_RDMA_READ, 8, IBV_SEND_SIGNALED);
    MUST(next_status(&caller) == IBV_WC_SUCCESS && caller.memory[7] == 'x');
}

static void read_with_key_of_other_domain(void)
{
    listener.region = ibv_reg_mr(ibv_alloc_pd(listener.id->verbs), listener.memory,
                                 sizeof listener.memory, IBV_ACCESS_REMOTE_READ);
    post(&caller, IBV_WR_RDMA_READ, 8, 0);
    MUST(next_status(&caller) == IBV_WC_REM_ACCESS_ERR);
}

static void read_beyond_region(void)
{
    listener.region = ibv_reg_mr(listener.pd, listener.memory, 7, IBV_ACCESS_REMOTE_READ);
    post(&caller, IBV_WR_RDMA_READ, 8, 0);
    MUST(next_status(&caller) == IBV_WC_REM_ACCESS_ERR);
}

static void read_deeper_than_agreed(void)
{
    struct ibv_qp_attr deeper = {.max_rd_atomic = 2};
    struct ibv_sge piece = {(uintptr_t)caller.memory, 8, caller.region->lkey};
    struct ibv_send_wr second = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
    struct ibv_send_wr first = second, *refused;

    first.next = &second;
    MUST(ibv_modify_qp(caller.qp, &deeper, IBV_QP_MAX_QP_RD_ATOMIC) == 0);
    ibv_post_send(caller.qp, &first, &refused);
}

static void expose(size_t length, int access)
{
    listener.region = ibv_reg_mr(listener.pd, listener.memory, length, access);
    MUST(listener.region);
}

static void writes_land(void)
{
    struct ibv_wc completion;

    expose(8, WRITABLE);
    caller.memory[7] = 'x';
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
    MUST(listener.memory[7] == 'x');
    caller.memory[7] = 'y';
    post(&caller, IBV_WR_RDMA_WRITE, 8, IBV_SEND_INLINE | IBV_SEND_SIGNALED);
    MUST(listener.memory[7] == 'y' && ibv_poll_cq(listener.cq, 1, &completion) == 0);
    MUST(ibv_poll_cq(caller.cq, 1, &completion) == 1 && completion.opcode == IBV_WC_RDMA_WRITE);
    MUST(simcard_count().writes == 2 && simcard_count().inline_writes == 1);
    MUST(simcard_count().written_bytes == 16 && simcard_count().sends == 0);
}

/* On iWARP the Write has completed by the time it is refused. */
static void expect_refused_write(void)
{
    offer_receives(&caller, 1, 1);
    offer_receives(&listener, 1, 1);
    caller.memory[0] = 'x';
    post(&caller, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
    MUST(next_status(&caller) == (settings.iwarp ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR));
    MUST(next_status(&caller) == IBV_WC_WR_FLUSH_ERR);
    MUST(next_status(&listener) == IBV_WC_WR_FLUSH_ERR);
    MUST(listener.memory[0] == 0 && simcard_count().access_errors == 1);
}

static void write_without_right(void)
{
    expect_refused_write();
}

static void write_beyond_region(void)
{
    expose(7, WRITABLE);
    expect_refused_write();
}

static void write_to_closed_queue_pair(void)
{
    struct ibv_qp_attr closed = {.qp_access_flags = IBV_ACCESS_REMOTE_READ};

    expose(8, WRITABLE);
    MUST(ibv_modify_qp(listener.qp, &closed, IBV_QP_ACCESS_FLAGS) == 0);
    expect_refused_write();
}

static void write_through_narrow_hop(void)
{
    settings.hop_mtu = 7;
    simcard_configure(&settings);
    expose(8, WRITABLE);
    caller.memory[0] = 'x';
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
    MUST(listener.memory[0] == 0 && simcard_count().oversized_packets == 1);
}

static void relaxed_writes_in_a_row(void)
{
    expose(8, WRITABLE | IBV_ACCESS_RELAXED_ORDERING);
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
}

static void relaxed_writes_by_two_keys(void)
{
    for (int i = 0; i < 2; i++) {
        expose(8, WRITABLE | IBV_ACCESS_RELAXED_ORDERING);
        post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
    }
}

static void relaxed_writes_kept_apart(void)
{
    expose(8, WRITABLE | IBV_ACCESS_RELAXED_ORDERING);
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
    send_many(1, 0);
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
    post(&caller, IBV_WR_RDMA_WRITE, 8, IBV_SEND_FENCE | IBV_SEND_SIGNALED);
    MUST(next_status(&caller) == IBV_WC_SUCCESS);
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
    MUST(simcard_count().relaxed_registrations == 1);
}

static void classes_follow_the_transport(void)
{
    MUST(simcard_traffic_class(caller.qp->qp_num) == CALLER_CLASS);
    MUST(simcard_traffic_class(listener.qp->qp_num) ==
         (settings.iwarp ? LISTENER_CLASS : CALLER_CLASS));
}

static void last_vector(void)
{
    MUST(ibv_create_cq(caller.id->verbs, 1, NULL, NULL, caller.id->verbs->num_comp_vectors - 1));
    MUST(simcard_count().vectors_used == (1 | 1 << (SIMCARD_VECTORS - 1)));
}

static void vector_out_of_range(void)
{
    ibv_create_cq(caller.id->verbs, 1, NULL, NULL, SIMCARD_VECTORS);
}

static void queues_pin_as_on_mlx5(void)
{
    const uint64_t before = simcard_count().pinned;
    struct ibv_cq *const cq = ibv_create_cq(caller.id->verbs, 96, NULL, NULL, 0);
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq, .recv_cq = cq, .cap = {64, 32, 2, 1, 220}, .qp_type = IBV_QPT_RC};

    MUST(ibv_create_qp(caller.pd, &wanted));
    MUST(simcard_count().pinned - before == 44 * 1024);
}

static void many_connections(void)
{
    struct host other = caller;

    offer_receives(&listener, 1, 8);
    for (int i = 0; i < 2000; i++) {
        other.cq = ibv_create_cq(caller.id->verbs, 3 * SLOTS, NULL, NULL, 0);
        MUST(make_queue_pair(&other));
        MUST(rdma_create_id(caller.channel, &other.id, NULL, RDMA_PS_TCP) == 0);
        expose(8, WRITABLE);
    }
    post(&caller, IBV_WR_SEND, 8, IBV_SEND_SIGNALED);
    MUST(next_status(&caller) == IBV_WC_SUCCESS && next_status(&listener) == IBV_WC_SUCCESS);
}

/* A card's time is never shorter than its model's, however busy the machine. */
static void expect_wire_time(enum ibv_wr_opcode opcode)
{
    const uint64_t start = clock_now();
    struct host *const source = opcode == IBV_WR_RDMA_READ ? &listener : &caller;

    memset(caller.memory, 0, LONG);
    memset(listener.memory, 0, LONG);
    for (size_t i = 0; i < LONG; i++)
        source->memory[i] = (char)(i % 251);
    post(&caller, opcode, LONG, IBV_SEND_SIGNALED);
    await_success(&caller);
    MUST(clock_now() - start >= 8 * SECOND * LONG / settings.bandwidth + settings.round_trip);
    MUST(memcmp(caller.memory, listener.memory, LONG) == 0 && source->memory[1] == 1);
}

static void the_wire_takes_time(void)
{
    settings.bandwidth = 100000000;
    settings.round_trip = 5 * MILLISECOND;
    simcard_configure(&settings);
    expose(LONG, WRITABLE | IBV_ACCESS_REMOTE_READ);
    offer_receives(&listener, 1, LONG);
    expect_wire_time(IBV_WR_SEND);
    expect_wire_time(IBV_WR_RDMA_WRITE);
    expect_wire_time(IBV_WR_RDMA_READ);
    MUST(simcard_count().most_in_flight == LONG);
}

static void bytes_fly_until_acknowledged(void)
{
    send_many(2, IBV_SEND_SIGNALED);
    MUST(simcard_count().most_in_flight == 8);
    await_success(&caller);
    await_success(&caller);
    simcard_reset_most_in_flight();
    MUST(simcard_count().most_in_flight == 0);

    settings.round_trip = 1000 * SECOND;
    simcard_configure(&settings);
    expose(8, WRITABLE);
    caller.memory[0] = 'x';
    post(&caller, IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED);
    MUST(is_quiet(&caller) == !settings.iwarp && listener.memory[0] == 0);
    send_many(2, 0);
    MUST(simcard_count().most_in_flight == 24);
}

static void a_crawl_ends_at_once(void)
{
    expose(LONG, WRITABLE);
    memset(caller.memory, 'x', LONG);
    simcard_crawl(1);
    post(&caller, IBV_WR_RDMA_WRITE, LONG, 0);
    send_many(1, 0);
    MUST(is_quiet(&listener) && listener.memory[0] == 0);
    simcard_crawl(0);
    await_success(&listener);
    MUST(memcmp(caller.memory, listener.memory, LONG) == 0);
}

static void directions_do_not_share_bandwidth(void)
{
    simcard_crawl(1000);
    offer_receives(&listener, 1, LONG);
    offer_receives(&caller, 1, 1);
    post(&caller, IBV_WR_SEND, LONG, 0);
    post(&listener, IBV_WR_SEND, 1, 0);
    await_success(&caller);
    MUST(is_quiet(&caller));
}

/* The Read crawls, and an empty Send takes no time. */
static void only_a_fence_waits_for_a_read(void)
{
    struct ibv_send_wr empty = {.opcode = IBV_WR_SEND}, *refused;

    simcard_crawl(1);
    offer_receives(&listener, 2, 8);
    post(&caller, IBV_WR_RDMA_READ, LONG, 0);
    MUST(ibv_post_send(caller.qp, &empty, &refused) == 0);
    await_success(&listener);
    empty.send_flags = IBV_SEND_FENCE;
    MUST(ibv_post_send(caller.qp, &empty, &refused) == 0);
    MUST(is_quiet(&listener));
    simcard_crawl(0);
    await_success(&listener);
}

static void a_failover_spares_new_connections(void)
{
    take_event(&listener, RDMA_CM_EVENT_ESTABLISHED);
    send_many(1, 0);
    await_success(&listener);
    simcard_fail_over(0);
    take_event(&listener, RDMA_CM_EVENT_ADDR_CHANGE);
    take_event(&listener, RDMA_CM_EVENT_ADDR_CHANGE);
    send_many(1, 0);
    offer_receives(&caller, 1, 8);
    post(&listener, IBV_WR_SEND, 8, 0);
    MUST(is_quiet(&caller) && is_quiet(&listener));
    call_listener(listening_at);
    send_many(1, 0);
    await_success(&listener);
}

/* The listener offers 8 bytes, from the start of its memory. */
static int try_bind(struct ibv_mw *window, uint32_t key)
{
    struct ibv_send_wr request = {
        .opcode = IBV_WR_BIND_MW,
        .send_flags = IBV_SEND_SIGNALED,
        .bind_mw = {window,
                    key,
                    {listener.region, (uintptr_t)listener.memory, 8, IBV_ACCESS_REMOTE_WRITE}}};
    struct ibv_send_wr *refused;

    return ibv_post_send(listener.qp, &request, &refused);
}

static void bind_window(struct ibv_mw *window)
{
    MUST(try_bind(window, ibv_inc_rkey(window->rkey)) == 0);
    window->rkey = ibv_inc_rkey(window->rkey);
    MUST(await_success(&listener).opcode == IBV_WC_BIND_MW);
}

static struct ibv_mw *open_window(void)
{
    struct ibv_mw *const window = ibv_alloc_mw(listener.pd, IBV_MW_TYPE_2);

    expose(LONG, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    MUST(window && simcard_exposed(listener.memory, LONG) == LONG);
    bind_window(window);
    return window;
}

static void invalidate(struct host *host, uint32_t key)
{
    struct ibv_send_wr request = {
        .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = key};
    struct ibv_send_wr *refused;

    MUST(ibv_post_send(host->qp, &request, &refused) == 0);
    MUST(await_success(host).opcode == IBV_WC_LOCAL_INV);
}

static bool reaches(const struct ibv_qp *qp, uint32_t key, size_t length, bool write)
{
    return simcard_reaches(qp->qp_num, key, (uintptr_t)listener.memory, length, write);
}

static void a_window_opens_and_closes(void)
{
    struct ibv_mr *const readable = listener.region;
    struct ibv_mw *const window = open_window();
    const uint32_t key = window->rkey;

    MUST(ibv_dereg_mr(readable) == 0 && simcard_exposed(listener.memory, LONG) == 8);
    MUST(reaches(listener.qp, key, 8, true));
    MUST(!reaches(listener.qp, key, 9, true) && !reaches(listener.qp, key, 8, false));
    caller.memory[7] = 'x';
    listener.region->rkey = key;
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
    MUST(listener.memory[7] == 'x');
    invalidate(&listener, key);
    MUST(!reaches(listener.qp, key, 8, true) && simcard_exposed(listener.memory, LONG) == 0);
    bind_window(window);
    MUST(!reaches(listener.qp, key, 8, true) && reaches(listener.qp, window->rkey, 8, true));
    MUST(ibv_dealloc_mw(window) == 0 && simcard_exposed(listener.memory, LONG) == 0);
    MUST(ibv_dereg_mr(listener.region) == 0 && ibv_destroy_qp(listener.qp) == 0);
    MUST(simcard_count().binds == 2 && simcard_count().invalidations == 1);
    MUST(simcard_count().windows == 0);
}

static void a_window_serves_one_queue_pair(void)
{
    const uint32_t key = open_window()->rkey;

    listener.cq = ibv_create_cq(listener.id->verbs, 3 * SLOTS, NULL, NULL, 0);
    listener.qp = make_queue_pair(&listener);
    move_to(&listener, IBV_QPS_INIT);
    MUST(!reaches(listener.qp, key, 8, true));
    expose(8, WRITABLE);
    MUST(reaches(listener.qp, listener.region->rkey, 8, true));
}

static void a_flushed_invalidation_closes_nothing(void)
{
    struct ibv_send_wr request = {.opcode = IBV_WR_LOCAL_INV,
                                  .invalidate_rkey = open_window()->rkey};
    struct ibv_send_wr *refused;

    MUST(ibv_modify_qp(listener.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) ==
         0);
    MUST(ibv_post_send(listener.qp, &request, &refused) == 0);
    MUST(next_status(&listener) == IBV_WC_WR_FLUSH_ERR);
    ibv_dereg_mr(listener.region);
}

static void queue_pair_under_window(void)
{
    open_window();
    ibv_destroy_qp(listener.qp);
}

static void window_bound_twice(void)
{
    bind_window(open_window());
}

static void window_on_plain_region(void)
{
    bind_window(ibv_alloc_mw(listener.pd, IBV_MW_TYPE_2));
}

static void window_beyond_region(void)
{
    expose(7, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    window_on_plain_region();
}

static void window_keeps_its_key(void)
{
    struct ibv_mw *const window = open_window();

    invalidate(&listener, window->rkey);
    try_bind(window, window->rkey);
}

static void invalidation_by_stale_key(void)
{
    invalidate(&listener, open_window()->rkey - 1);
}

static void invalidation_by_other_queue_pair(void)
{
    invalidate(&caller, open_window()->rkey);
}

static void expect_windows(const char *profile, bool advertised, bool allocated)
{
    struct ibv_device_attr attributes;

    setenv("SIMCARD_PROFILE", profile, 1);
    settings.windows = simcard_pick(1).windows;
    simcard_configure(&settings);

    struct ibv_context *const context = ibv_open_device(listener.id->verbs->device);

    MUST(ibv_query_device(context, &attributes) == 0);
    MUST(advertised == !!(attributes.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B));
    MUST(allocated == !!ibv_alloc_mw(ibv_alloc_pd(context), IBV_MW_TYPE_2));
}

static void vendors_differ_in_windows(void)
{
    expect_windows("mellanox", true, true);
    expect_windows("broadcom-44", true, false);
    expect_windows("intel-roce", false, true);
    expect_windows("chelsio", false, false);
    expect_windows("mana", false, true);
    MUST(try_bind(ibv_alloc_mw(listener.pd, IBV_MW_TYPE_2), 0) == EINVAL);
}

static void registering_takes_processor_time(void)
{
    const clock_t before = clock();

    settings.registration_cost = true;
    simcard_configure(&settings);
    for (int i = 0; i < 1000; i++)
        expose(LONG, 0);
    MUST(clock() - before >= 22 * CLOCKS_PER_SEC / 1000);
}

static void copying_is_timed(void)
{
    settings.registration_cost = true;
    simcard_configure(&settings);
    expose(LONG, WRITABLE);

    const clock_t before = clock();

    post(&caller, IBV_WR_RDMA_WRITE, LONG, 0);
    MUST(simcard_count().copy_time > 0);
    MUST(simcard_count().copy_time <=
         2 * (uint64_t)(clock() - before + 1) * SECOND / CLOCKS_PER_SEC);
}

static void pins_are_listed(void)
{
    expose(8, 0);

    const struct simcard_pins pins = simcard_pins_in(listener.memory + 4, 8);

    MUST(pins.bytes == 8 + 4 && pins.latest == simcard_count().registrations);
    MUST(simcard_pins_in(&settings, sizeof settings).bytes == 0);
}

static void write_to_replaced_pages(void)
{
    expose(8, WRITABLE);
    simcard_replace_pages(listener.memory, 1);
    post(&caller, IBV_WR_RDMA_WRITE, 8, 0);
}

static void variables_set_the_speeds(void)
{
    setenv("SIMCARD_BANDWIDTH", "100000000000", 1);
    setenv("SIMCARD_ROUND_TRIP_US", "10", 1);
    setenv("SIMCARD_REGISTRATION_COST", "1", 1);
    settings = simcard_plain();
    MUST(settings.bandwidth == 100000000000 && settings.round_trip == 10 * MICROSECOND);
    MUST(settings.registration_cost);
}

static void bandwidth_with_a_unit(void)
{
    setenv("SIMCARD_BANDWIDTH", "100G", 1);
    simcard_plain();
}

static void forbid_system_calls(void)
{
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    const struct sock_fprog program = {COUNT_OF(only_exit), only_exit};

    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

/* The first round lets the card allocate its packets. */
static void plain_mode_makes_no_system_call(void)
{
    expose(LONG, WRITABLE | IBV_ACCESS_REMOTE_READ);
    for (int round = 0; round < 100; round++) {
        if (round == 1)
            forbid_system_calls();
        post(&caller, IBV_WR_RDMA_WRITE, LONG, 0);
        post(&caller, IBV_WR_RDMA_READ, LONG, 0);
        send_many(1, IBV_SEND_SIGNALED);
        MUST(next_status(&caller) == IBV_WC_SUCCESS && next_status(&listener) == IBV_WC_SUCCESS);
    }
}

static void small_completion_queue(void)
{
    make_queue_pair(&caller);
}

static void listen_on_loopback(void)
{
    open_host(&listener, "127.0.0.1");
}

static const struct rule {
    const char *name;
    void (*run)(void);
    bool iwarp;
    const char *complaint; /* NULL if the card must allow it */
} rules[] = {
#define RULE(run, iwarp, complaint) \
    {                               \
#run, run, iwarp, complaint \
    }
    RULE(polling_frees_slots, false, NULL),
    RULE(unpolled_sends, false, "send slots are taken"),
    RULE(unsignalled_sends, false, "has jammed"),
    RULE(send_without_receive, false, "no receive posted"),
    RULE(send_into_small_receive, true, "too small a receive"),
    RULE(an_excused_send_fails_a_small_receive, false, NULL),
    RULE(completions_can_be_rationed, false, NULL),
    RULE(large_inline, false, "bytes inline"),
    RULE(send_beyond_region, false, "does not give access"),
    RULE(listener_sends_first, false, NULL),
    RULE(listener_sends_first, true, "must send first"),
    RULE(read_into_local_region, false, NULL),
    RULE(read_into_local_region, true, "does not give access"),
    RULE(read_with_key_of_other_domain, false, NULL),
    RULE(read_beyond_region, false, NULL),
    RULE(read_deeper_than_agreed, false, "Reads in flight"),
    RULE(writes_land, false, NULL),
    RULE(writes_land, true, NULL),
    RULE(write_without_right, false, NULL),
    RULE(write_without_right, true, NULL),
    RULE(write_beyond_region, false, NULL),
    RULE(write_to_closed_queue_pair, false, NULL),
    RULE(write_through_narrow_hop, false, NULL),
    RULE(relaxed_writes_in_a_row, false, "in either order"),
    RULE(relaxed_writes_by_two_keys, false, "in either order"),
    RULE(relaxed_writes_kept_apart, false, NULL),
    RULE(classes_follow_the_transport, false, NULL),
    RULE(classes_follow_the_transport, true, NULL),
    RULE(last_vector, false, NULL),
    RULE(vector_out_of_range, false, "no completion vector"),
    RULE(queues_pin_as_on_mlx5, false, NULL),
    RULE(many_connections, false, NULL),
    RULE(the_wire_takes_time, false, NULL),
    RULE(bytes_fly_until_acknowledged, false, NULL),
    RULE(bytes_fly_until_acknowledged, true, NULL),
    RULE(a_crawl_ends_at_once, false, NULL),
    RULE(a_crawl_ends_at_once, true, NULL),
    RULE(directions_do_not_share_bandwidth, false, NULL),
    RULE(only_a_fence_waits_for_a_read, false, NULL),
    RULE(a_failover_spares_new_connections, false, NULL),
    RULE(a_failover_spares_new_connections, true, NULL),
    RULE(a_window_opens_and_closes, false, NULL),
    RULE(a_window_opens_and_closes, true, NULL),
    RULE(a_window_serves_one_queue_pair, false, NULL),
    RULE(a_flushed_invalidation_closes_nothing, false, "deregistered under a bound window"),
    RULE(queue_pair_under_window, false, "destroyed under a bound window"),
    RULE(window_bound_twice, false, "before it was invalidated"),
    RULE(window_on_plain_region, false, "to a window's bytes"),
    RULE(window_beyond_region, false, "to a window's bytes"),
    RULE(window_keeps_its_key, false, "must change the low byte"),
    RULE(invalidation_by_stale_key, false, "not the present key"),
    RULE(invalidation_by_other_queue_pair, false, "that bound a window"),
    RULE(vendors_differ_in_windows, false, NULL),
    RULE(registering_takes_processor_time, false, NULL),
    RULE(copying_is_timed, false, NULL),
    RULE(pins_are_listed, false, NULL),
    RULE(write_to_replaced_pages, false, "pages had been replaced"),
    RULE(variables_set_the_speeds, false, NULL),
    RULE(bandwidth_with_a_unit, false, "not a whole number"),
    RULE(plain_mode_makes_no_system_call, false, NULL),
    RULE(small_completion_queue, false, "complete in a flush"),
    RULE(listen_on_loopback, false, "for the wildcard"),
};

static _Noreturn void try_rule(const struct rule *rule, int output)
{
    dup2(output, STDERR_FILENO);
    alarm(HANG_SECONDS);
    settings = simcard_plain();
    settings.iwarp = rule->iwarp;
    simcard_configure(&settings);
    listening_at = connect_hosts();
    rule->run();
    _exit(0);
}

static bool holds(const struct rule *rule, char *said, size_t capacity)
{
    FILE *const output = tmpfile();
    const pid_t child = output ? fork() : -1;
    int status;

    MUST(child >= 0);
    if (child == 0)
        try_rule(rule, fileno(output));
    MUST(waitpid(child, &status, 0) == child);
    rewind(output);
    said[fread(said, 1, capacity - 1, output)] = '\0';
    fclose(output);
    return rule->complaint ? WIFSIGNALED(status) && strstr(said, rule->complaint) : status == 0;
}

int main(void)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        char said[256];
        const bool passed = holds(rule, said, sizeof said);

        printf("%s card: %s on %s\n", passed ? "ok" : "not ok", rule->name,
               rule->iwarp ? "iWARP" : "RoCE");
        if (!passed)
            printf("    %s\n", said);
    }
    return 0;
}
