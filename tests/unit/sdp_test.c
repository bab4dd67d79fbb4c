/* The SDP session against a scripted peer: what it refuses, what it costs, and when it gives up. */
#include "config/config.h"
#include "sdp/rendezvous.h"
#include "stream/tend.h"
#include "tests/link/puppet.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static char bytes[MIB];
static struct loan loan;

static void open_session(bool iwarp)
{
    const struct cm_event greeting = puppet_greeting();

    CU_ASSERT_EQUAL_FATAL(puppet_open(&greeting, false, iwarp), REASON_NONE);
    puppet_say_hello();
    CU_ASSERT_FATAL(puppet.link->writable);
}

static void expect_end(enum reason reason)
{
    puppet.link->ops->progress(puppet.link, LINK_IN);
    CU_ASSERT_EQUAL(puppet.link->failure, reason);
    puppet_close();
}

static size_t send_bytes(size_t length)
{
    struct cursor from = cursor_of(bytes, length);

    puppet.link->ops->progress(puppet.link, LINK_OUT);
    return puppet.link->ops->send(puppet.link, &from);
}

static size_t receive_bytes(size_t length)
{
    struct cursor to = cursor_of(bytes, length);

    return puppet.link->ops->receive(puppet.link, &to, LINK_CONSUME);
}

static void say_data(uint32_t consumed, size_t length)
{
    static char body[sizeof consumed + BUFFER_SIZE_MAX];

    consumed = htobe32(consumed);
    memcpy(body, &consumed, sizeof consumed);
    puppet_say(MID_DATA, body, sizeof consumed + length);
}

static void say_advert(uint32_t length, size_t payload)
{
    const __be32 body[6] = {htobe32(length)};

    puppet_say(MID_SRC_AVAIL, body, 4 * sizeof *body + payload);
}

static void say_note(uint8_t mid, uint32_t type)
{
    const struct wire_note note = {.type = htobe32(type)};

    puppet_say(mid, &note, sizeof note);
}

static void say_read(uint32_t length)
{
    length = htobe32(length);
    puppet_say(MID_RDMA_RD_COMPL, &length, sizeof length);
}

static void lend(void)
{
    loan = (struct loan){.base = bytes, .length = MIB};
    CU_ASSERT_FATAL(puppet.link->ops->lend(puppet.link, &loan));
}

static enum reason read_greeting_with(size_t offset, uint8_t byte)
{
    struct cm_event event = puppet_greeting();
    struct greeting greeting;

    event.data[offset] = byte;
    return greeting_read(&event, &greeting);
}

static void judges_greetings(void)
{
    const size_t refusal = offsetof(struct greeting, refusal);

    CU_ASSERT_EQUAL(read_greeting_with(CM_DATA_SIZE - 1, 1), REASON_NONE);
    CU_ASSERT_EQUAL(read_greeting_with(0, 0), REASON_NO_PEER);
    CU_ASSERT_EQUAL(read_greeting_with(offsetof(struct greeting, version), 1), REASON_VERSION);
    CU_ASSERT_EQUAL(read_greeting_with(refusal, REASON_MEMLOCK), REASON_MEMLOCK);
    CU_ASSERT_EQUAL(read_greeting_with(refusal, 200), REASON_NO_PEER);
    CU_ASSERT_EQUAL(read_greeting_with(offsetof(struct greeting, window), 255), REASON_PROTOCOL);
    CU_ASSERT_EQUAL(read_greeting_with(offsetof(struct greeting, buffer_size) + 2, 0),
                    REASON_PROTOCOL);
}

static void the_listener_is_silent_until_the_hello(void)
{
    const struct cm_event greeting = puppet_greeting();
    const struct note note = {.type = NOTE_OFFER};

    puppet_open(&greeting, false, true);
    puppet.link->ops->post(puppet.link, &note);
    CU_ASSERT_EQUAL(send_bytes(1), 0);
    puppet_wait(150 * MILLISECOND);
    CU_ASSERT(puppet.last[4 + 3] == 0 && puppet.reads == 0);
    puppet_say_hello();
    CU_ASSERT(puppet.count[MID_HELLO_ACK] == 1 && puppet.count[MID_NOTES] == 1);
    expect_end(REASON_NONE);

    puppet_open(&greeting, false, true);
    say_data(0, 1);
    expect_end(REASON_PROTOCOL);
}

static void refuses_each_wrong_header_field(void)
{
    static const struct {
        size_t offset;
        uint8_t byte;
    } faults[] = {
        {offsetof(struct bsdh, mid), 0x03},         {offsetof(struct bsdh, mid), MID_HELLO},
        {offsetof(struct bsdh, mid), 0xfd},         {offsetof(struct bsdh, flags), 1},
        {offsetof(struct bsdh, bufs) + 1, 3},       {offsetof(struct bsdh, length) + 3, 22},
        {offsetof(struct bsdh, mseq) + 3, 2},       {offsetof(struct bsdh, mseq_ack) + 3, 1},
        {offsetof(struct data_header, consumed), 1}};
    uint8_t message[64];

    for (size_t i = 0; i <= COUNT_OF(faults); i++) {
        open_session(false);

        const size_t length = puppet_compose(message, MID_DATA, "\0\0\0\0x", 5);

        if (i < COUNT_OF(faults))
            message[faults[i].offset] = faults[i].byte;
        puppet_deliver(message, length);
        expect_end(i < COUNT_OF(faults) ? REASON_PROTOCOL : REASON_NONE);
    }
}

static void refuses_wrong_lengths(void)
{
    open_session(false);
    puppet_deliver(bytes, sizeof(struct bsdh) - 1);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    puppet_say(MID_DATA, NULL, 0);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    say_data(0, 8192);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    say_advert(MIB, 0);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    say_advert(1, 1);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    lend();
    say_read(MIB);
    expect_end(REASON_PROTOCOL);
}

static void refuses_messages_out_of_turn(void)
{
    open_session(false);
    say_read(1);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    puppet_say(MID_SEND_SM, NULL, 0);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    say_advert(MIB, 1);
    say_data(0, 1);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    say_advert(MIB, 1);
    say_advert(MIB, 1);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    say_note(MID_DISCONN, NOTE_SHUTDOWN);
    say_data(0, 1);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    say_note(MID_NOTES, NOTE_CLOSE);
    expect_end(REASON_PROTOCOL);
    open_session(false);
    for (int i = 0; i <= LINK_NOTES_MAX; i++)
        say_note(MID_NOTES, NOTE_OFFER);
    expect_end(REASON_PROTOCOL);
}

static void keeps_what_came_before_an_overrun(void)
{
    open_session(false);
    while (puppet.link->failure == REASON_NONE) {
        say_data(0, 8000);
        puppet.link->ops->progress(puppet.link, LINK_UNATTENDED);
    }
    CU_ASSERT_EQUAL(receive_bytes(MIB), settings.window / 8000 * 8000);
    expect_end(REASON_PROTOCOL);
}

static void a_ping_pong_message_is_one_request(void)
{
    open_session(false);
    for (uint32_t round = 1; round <= 1000; round++) {
        send_bytes(1);
        puppet_complete(1, IBV_WC_SUCCESS);
        say_data(round, 1);
        receive_bytes(1);
        puppet_wait(MILLISECOND);
    }
    CU_ASSERT_EQUAL(puppet.heard, 1000);
    CU_ASSERT_EQUAL(puppet.reads, 0);
    CU_ASSERT(puppet.signalled <= 1000 / PAIR_SIGNAL_EVERY + 1);
    CU_ASSERT_EQUAL(puppet.link->released, 1000);
    expect_end(REASON_NONE);
}

static void writes_merge_only_behind_one_in_flight(void)
{
    open_session(false);
    for (int i = 0; i < 10; i++) {
        send_bytes(64);
        puppet_complete(2, IBV_WC_SUCCESS);
    }
    CU_ASSERT_EQUAL(puppet.heard, 10);
    for (int i = 0; i < 100; i++)
        send_bytes(64);
    CU_ASSERT(puppet.heard == 11 && puppet.link->holding);
    puppet.now = clock_now();
    puppet_wait(MILLISECOND);
    CU_ASSERT(puppet.heard == 12 && puppet.payload == 110 * UINT64_C(64));
    expect_end(REASON_NONE);
}

/* Time stands still and the card completes nothing. */
static void with_no_delay_a_byte_waits_only_for_credit(void)
{
    static const size_t sizes[] = {1, 64, 600, 9000};

    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        open_session(i % 2);
        puppet.link->no_delay = true;
        while (session_credits(puppet.session) > KEEP_AFTER_PARTIAL + 1) {
            CU_ASSERT_EQUAL_FATAL(send_bytes(sizes[i / 2]), sizes[i / 2]);
            CU_ASSERT_EQUAL_FATAL(puppet.payload, puppet.link->sent);
            CU_ASSERT_FALSE(puppet.link->urgent);
        }
        CU_ASSERT(send_bytes(1) == 1 && send_bytes(1) == 1);
        CU_ASSERT(puppet.payload < puppet.link->sent && puppet.link->urgent);
        say_data(0, 0);
        CU_ASSERT(puppet.payload == puppet.link->sent && !puppet.link->urgent);
        expect_end(REASON_NONE);
    }
}

/* Takes a turn of the paused service thread, whose lease to the program would never run out. */
static bool service_listens(struct conn *conn)
{
    conn->lease_until = NEVER;
    conn->service_wants = 0;
    conn->task.run(&conn->task);
    CU_ASSERT(conn->steady);
    return conn->service_wants != 0;
}

static void with_no_delay_the_service_listens_for_that_credit(void)
{
    struct conn *const conn = conn_new(socket(AF_INET, SOCK_STREAM, 0));

    open_session(false);
    service_pause();
    CU_ASSERT(tend_engage(conn, puppet.link));
    conn->proof.trusted = puppet.link->no_delay = true;
    conn->rx.state = RX_BACK;
    conn->tx.state = TX_LINK;
    conn_unlock(conn);
    CU_ASSERT_FALSE(service_listens(conn));
    while (puppet.payload == puppet.link->sent && send_bytes(1) == 1)
        continue;
    CU_ASSERT(service_listens(conn));
    say_data(0, 0);
    CU_ASSERT_FALSE(service_listens(conn));

    service_unwatch(puppet.link->fd);
    service_unwatch(conn->fd);
    conn->link = NULL;
    conn->phase = PHASE_PLAIN;
    service_wake(&conn->task);
    tend_clear(conn);
    close(conn->fd);
    expect_end(REASON_NONE);
    service_resume();
}

/* A program may ask once only, so the link must have found out by itself. */
static void delivery_shows_unasked_after_a_shutdown(void)
{
    for (int iwarp = 0; iwarp < 2; iwarp++) {
        open_session(iwarp);
        send_bytes(20000);
        puppet.link->ops->post(puppet.link, &(struct note){.type = NOTE_SHUTDOWN});
        CU_ASSERT_FALSE(puppet.link->delivered);
        for (int waited = 0; waited < 300; waited++) {
            puppet_complete(PAIR_SEND_SLOTS, IBV_WC_SUCCESS);
            puppet_wait(MILLISECOND);
        }
        CU_ASSERT(puppet.link->delivered && puppet.link->released == 0);
        expect_end(REASON_NONE);
    }
}

static void on_iwarp_only_a_read_shows_delivery(void)
{
    open_session(true);
    send_bytes(10);
    puppet_complete(2, IBV_WC_SUCCESS);
    puppet.link->ops->progress(puppet.link, LINK_DELIVERY);
    CU_ASSERT(!puppet.link->delivered && puppet.reads == 1);
    puppet_complete(1, IBV_WC_SUCCESS);
    puppet.link->ops->progress(puppet.link, LINK_DELIVERY);
    CU_ASSERT(puppet.link->delivered);
    expect_end(REASON_NONE);
}

static uint64_t time_to_failure(bool card_answers)
{
    uint64_t waited = 0;

    for (; puppet.link->failure == REASON_NONE && waited < 10 * SECOND; waited += MILLISECOND) {
        if (card_answers)
            puppet_complete(PAIR_SEND_SLOTS, IBV_WC_SUCCESS);
        puppet_wait(MILLISECOND);
    }
    return waited;
}

static void a_probe_follows_an_unanswered_hello(void)
{
    const struct cm_event greeting = puppet_greeting();

    puppet_open(&greeting, true, true);
    for (int waited = 0; waited < 250; waited++)
        puppet_wait(MILLISECOND);
    CU_ASSERT(puppet.count[MID_HELLO] == 1 && puppet.reads == 1);
    CU_ASSERT(time_to_failure(true) >= 10 * SECOND);
    puppet_say_hello();
    CU_ASSERT(puppet.link->writable);
    expect_end(REASON_NONE);

    puppet_open(&greeting, true, true);
    CU_ASSERT(time_to_failure(false) <= 1500 * MILLISECOND);
    expect_end(REASON_LINK_FAILED);
}

static void silence_fails_the_link_in_time(void)
{
    for (int iwarp = 0; iwarp < 2; iwarp++) {
        open_session(iwarp);
        send_bytes(1);

        const uint64_t waited = time_to_failure(false);

        CU_ASSERT(waited > SECOND && waited <= 1500 * MILLISECOND);
        expect_end(REASON_LINK_FAILED);

        open_session(iwarp);
        lend();
        time_to_failure(true);
        CU_ASSERT(puppet.link->failure == REASON_NONE && loan.open);
        CU_ASSERT(time_to_failure(false) <= 1500 * MILLISECOND);
        expect_end(REASON_LINK_FAILED);
    }
}

static void a_disconn_waits_for_the_fetch(void)
{
    open_session(false);
    say_advert(MIB, 1);
    receive_bytes(1);
    loan = (struct loan){.base = bytes, .length = MIB / 4};
    CU_ASSERT_FATAL(puppet.link->ops->fetch(puppet.link, &loan));
    say_note(MID_DISCONN, NOTE_CLOSE);
    CU_ASSERT_FALSE(puppet.link->has_notes);
    puppet_complete(PAIR_SEND_SLOTS, IBV_WC_SUCCESS);
    puppet.link->ops->progress(puppet.link, LINK_IN);
    CU_ASSERT(!loan.open && puppet.link->has_notes && puppet.link->advertised == 0);
    CU_ASSERT_EQUAL(puppet.link->arrived, MIB / 4 + 1);
    expect_end(REASON_NONE);
}

static void an_end_that_only_reads_stays_settled(void)
{
    struct sequence *mseq;

    open_session(false);
    mseq = &puppet.session->mseq;
    /* Each round stands for 2^30 updates, all acknowledged. */
    for (int round = 0; round < 4; round++) {
        mseq->confirmed = mseq->sent = puppet.heard += UINT32_C(1) << 30;
        mseq->limit = mseq->sent + puppet.bufs;
        say_data(0, 1);
        puppet_wait(100 * MILLISECOND);
        CU_ASSERT(puppet.link->delivered);
    }
    expect_end(REASON_NONE);
}

static void lends_nothing_that_a_child_would_lose(void)
{
    setenv("RDMAV_FORK_SAFE", "1", true);
    open_session(false);
    unsetenv("RDMAV_FORK_SAFE");
    CU_ASSERT_EQUAL(puppet.link->lend_threshold, SIZE_MAX);
    expect_end(REASON_NONE);
}

static void remembers_silent_hosts_for_a_while(void)
{
    const union endpoint host = {.v4 = {.sin_family = AF_INET, .sin_addr = {1}}};
    const union endpoint other = {.v4 = {.sin_family = AF_INET, .sin_addr = {2}}};

    silent_hosts_add(&host, SECOND);
    CU_ASSERT(silent_hosts_include(&host, 2 * SECOND));
    CU_ASSERT_FALSE(silent_hosts_include(&other, 2 * SECOND));
    CU_ASSERT_FALSE(silent_hosts_include(&host, 60 * SECOND));
}

UNIT_MAIN(TEST(judges_greetings), TEST(the_listener_is_silent_until_the_hello),
          TEST(refuses_each_wrong_header_field), TEST(refuses_wrong_lengths),
          TEST(refuses_messages_out_of_turn), TEST(keeps_what_came_before_an_overrun),
          TEST(a_ping_pong_message_is_one_request), TEST(writes_merge_only_behind_one_in_flight),
          TEST(with_no_delay_a_byte_waits_only_for_credit),
          TEST(with_no_delay_the_service_listens_for_that_credit),
          TEST(delivery_shows_unasked_after_a_shutdown), TEST(on_iwarp_only_a_read_shows_delivery),
          TEST(a_probe_follows_an_unanswered_hello), TEST(silence_fails_the_link_in_time),
          TEST(a_disconn_waits_for_the_fetch), TEST(an_end_that_only_reads_stays_settled),
          TEST(lends_nothing_that_a_child_would_lose), TEST(remembers_silent_hosts_for_a_while))
