/* Tests the card itself: each rule is broken in a child, which the card must stop with its name. */
#include "base/compiler.h"
#include "tests/simcard/simcard.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#undef ibv_reg_mr

#define SLOTS 4
#define INLINE_LIMIT 48
#define MUST(condition) ((condition) ? (void)0 : (void)(fputs(#condition, stderr), exit(1)))

struct host {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *region;
    char memory[256];
};

static struct host caller, listener;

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
    struct sockaddr_in address = {AF_INET, htons(7), {inet_addr(text)}, {0}};

    host->channel = rdma_create_event_channel();
    MUST(rdma_create_id(host->channel, &host->id, NULL, RDMA_PS_TCP) == 0);
    MUST(rdma_bind_addr(host->id, (struct sockaddr *)&address) == 0);
    return address;
}

static void connect_hosts(bool iwarp)
{
    struct sockaddr_in address = open_host(&listener, "192.0.2.2");
    struct rdma_conn_param parameters;

    open_host(&caller, "192.0.2.1");
    MUST(rdma_listen(listener.id, 1) == 0);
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
    take_event(&caller, iwarp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE);
    if (!iwarp) {
        make_ready(&caller);
        MUST(rdma_establish(caller.id) == 0);
    }
}

static void offer_receives(struct host *host, int count, uint32_t length)
{
    struct ibv_sge piece = {(uintptr_t)host->memory, length, host->region->lkey};
    struct ibv_recv_wr request = {.sg_list = &piece, .num_sge = 1}, *refused;

    while (count-- > 0)
        MUST(ibv_post_recv(host->qp, &request, &refused) == 0);
}

/* A Read is of the listener's memory. */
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

static void polling_frees_slots(void)
{
    send_many(SLOTS - 1, 0);
    send_many(1, IBV_SEND_SIGNALED);
    MUST(next_status(&caller) == IBV_WC_SUCCESS);
    send_many(SLOTS, IBV_SEND_SIGNALED);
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
    RULE(large_inline, false, "bytes inline"),
    RULE(send_beyond_region, false, "does not give access"),
    RULE(listener_sends_first, false, NULL),
    RULE(listener_sends_first, true, "must send first"),
    RULE(read_into_local_region, false, NULL),
    RULE(read_into_local_region, true, "does not give access"),
    RULE(read_with_key_of_other_domain, false, NULL),
    RULE(read_beyond_region, false, NULL),
    RULE(read_deeper_than_agreed, false, "Reads in flight"),
    RULE(small_completion_queue, false, "complete in a flush"),
    RULE(listen_on_loopback, false, "for the wildcard"),
};

static _Noreturn void try_rule(const struct rule *rule, int output)
{
    struct simcard_settings settings = simcard_plain();

    dup2(output, STDERR_FILENO);
    settings.iwarp = rule->iwarp;
    simcard_configure(&settings);
    connect_hosts(rule->iwarp);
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
