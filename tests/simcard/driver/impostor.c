/*
 * The TCP peer has no Shunt, and something else on its host answers for it on RDMA. That impostor
 * gets no payload, and neither adds to the TCP stream nor takes from it. It speaks SDP through a
 * copy of Shunt's link layer that is linked into this program, and makes up its notes.
 */
#include "link/service.h"
#include "sdp/sdp.h"
#include "stream/proof.h"
#include "tests/simcard/driver/flow.h"

#include <sys/epoll.h>

#define TACTICS(X)         \
    X(stays_silent)        \
    X(guesses_digest)      \
    X(misses_samples)      \
    X(guesses_secret)      \
    X(announces_proof)     \
    X(announces_far_proof) \
    X(asks_to_discard)     \
    X(shifts_unproven)     \
    X(ends_the_stream)     \
    X(says_random_things)

enum tactic {
#define X(name) TACTIC_##name,
    TACTICS(X)
#undef X
    TACTIC_COUNT
};

static struct {
    struct task task;
    struct meeting_request request;
    struct link *link;
    struct end *plain;
    struct chance chance;
    enum tactic tactic;
    bool started;
    uint64_t guess_at;
    _Atomic bool rebuffed, dismissed, gone;
} impostor;

static void post(enum note_type type, uint64_t first)
{
    struct note note = {type,
                        {first, chance_next(&impostor.chance), chance_next(&impostor.chance)}};

    if (type == NOTE_PROOF)
        note.value[2] = proof_fingerprint(impostor.link);
    impostor.link->ops->post(impostor.link, &note);
}

static void send_payload(void)
{
    char forged[] = "bytes that the TCP peer never sent";
    struct cursor cursor = cursor_of(forged, sizeof forged);

    impostor.link->ops->send(impostor.link, &cursor);
    impostor.link->ops->flush(impostor.link);
}

/* It knows exactly how far the TCP stream has come, but not what is in it. */
static void answer_offer(void)
{
    const uint64_t offset = impostor.plain->sent + chance_below(&impostor.chance, 2) * 500;

    if (impostor.tactic == TACTIC_announces_proof) {
        post(NOTE_PROOF, offset);
    } else if (impostor.tactic == TACTIC_announces_far_proof) {
        post(NOTE_PROOF, UINT64_C(1) << 40);
    } else if (impostor.tactic == TACTIC_asks_to_discard) {
        post(NOTE_STOP, 0);
    } else if (impostor.tactic == TACTIC_shifts_unproven) {
        post(NOTE_SHIFT, offset);
        send_payload();
    } else if (impostor.tactic == TACTIC_ends_the_stream) {
        post(chance_one_in(&impostor.chance, 2) ? NOTE_SHUTDOWN : NOTE_CLOSE, 0);
    } else if (impostor.tactic == TACTIC_says_random_things) {
        for (int i = 0; i < 4; i++)
            post(NOTE_OFFER + chance_below(&impostor.chance, NOTE_HAND_BACK), offset);
    }
}

static void answer_sample(void)
{
    if (impostor.tactic == TACTIC_guesses_digest) {
        impostor.guess_at = clock_now() + chance_scale(&impostor.chance, 25);
    } else if (impostor.tactic == TACTIC_misses_samples) {
        post(NOTE_SAMPLE_MISSED, 0);
    } else if (impostor.tactic == TACTIC_guesses_secret) {
        post(NOTE_READY, 0);
        post(NOTE_SECRET, chance_next(&impostor.chance));
    }
}

static void attend_link(struct link *link)
{
    struct note note;

    link->ops->drain(link);
    link->ops->tend(link, clock_now());
    link->ops->arm(link, LINK_IN | LINK_UNATTENDED);
    link->ops->progress(link, LINK_IN | LINK_UNATTENDED);
    EXPECT(link->arrived == 0 && link->advertised == 0, "the impostor got payload");
    while (link->ops->take_note(link, &note)) {
        EXPECT(note.type != NOTE_PROOF && note.type != NOTE_SECRET && note.type != NOTE_SHIFT,
               "the impostor was trusted with note %u", note.type);
        if (note.type == NOTE_OFFER)
            answer_offer();
        if (note.type == NOTE_SAMPLE)
            answer_sample();
    }
    if (clock_now() >= impostor.guess_at) {
        impostor.guess_at = NEVER;
        post(NOTE_DIGEST, (uint32_t)chance_next(&impostor.chance));
    }
    impostor.rebuffed = link->failure != REASON_NONE;
    service_wake_at(&impostor.task, impostor.guess_at);
}

static void meet(struct meeting_request *request, struct link *link, enum reason reason)
{
    (void)request;
    EXPECT(link, "the impostor got no link: %s", reason_word(reason));
    link->task = &impostor.task;
    impostor.link = link;
    EXPECT(service_watch(&impostor.task, link->fd, EPOLLIN), "cannot watch the link");
    post(NOTE_OFFER, 0);
    service_wake(&impostor.task);
}

static void share_no_port(struct meeting_request *request, bool share)
{
    (void)request;
    (void)share;
}

static void act(struct task *task)
{
    if (!impostor.started) {
        impostor.started = true;
        EXPECT(sdp_meeting.start(&impostor.request) == REASON_NONE, "the impostor cannot start");
    }
    if (impostor.link)
        attend_link(impostor.link);
    if (impostor.link && impostor.dismissed) {
        service_unwatch(impostor.link->fd);
        impostor.link->ops->destroy(impostor.link);
        service_retire(task);
        impostor.gone = true;
    }
}

static void start_impostor(struct end *plain, struct end *victim, enum side side)
{
    const struct record record = end_record(victim);

    impostor.plain = plain;
    impostor.chance.state = chance_next(&trial.chance);
    impostor.guess_at = NEVER;
    impostor.request = (struct meeting_request){.local = record.peer,
                                                .peer = record.local,
                                                .listens = side == CONNECTOR,
                                                .deadline = NEVER,
                                                .share_port = share_no_port,
                                                .finish = meet};
    EXPECT(service_enrol(&impostor.task, act), "no thread");
    service_wake(&impostor.task);
}

static bool has_seen_through(struct connection *connection, struct end *victim)
{
    for (int i = 0; i < 4; i++)
        connection_exchange(connection);

    return impostor.rebuffed && end_record(victim).reason != REASON_NONE;
}

static bool explains_tactic(enum reason reason)
{
    switch (impostor.tactic) {
    case TACTIC_stays_silent: /* Shunt looks for the real peer again */
    case TACTIC_announces_far_proof:
        return reason == REASON_UNPROVEN || reason == REASON_NO_PEER;
    case TACTIC_asks_to_discard:
        return reason == REASON_PROTOCOL;
    case TACTIC_says_random_things: /* a hand-back names its own reason */
        return reason != REASON_NONE;
    default:
        return reason == REASON_UNPROVEN || reason == REASON_PROTOCOL;
    }
}

void run_impostor(void)
{
    static const char *const names[] = {
#define X(name) #name,
        TACTICS(X)
#undef X
    };
    const enum side side = chance_below(&trial.chance, 2);
    struct connection *const connection = connection_open(side);
    struct end *const victim = connection->ends[side].peer;

    impostor.tactic = chance_below(&trial.chance, TACTIC_COUNT);
    trial_saw("%s", names[impostor.tactic]);
    start_impostor(victim->peer, victim, side);
    if (chance_one_in(&trial.chance, 2))
        flow_run(connection, (struct flow){STAY_OPEN, NULL});
    AWAIT("waiting for the impostor to be found out", has_seen_through(connection, victim));

    const enum reason reason = end_record(victim).reason;

    if (impostor.tactic == TACTIC_announces_far_proof)
        end_escape(victim);
    flow_run(connection, (struct flow){SHUT_DOWN, NULL});

    const struct record record = end_record(victim);

    EXPECT(record.carrier == CARRIER_TCP && record.sent[PATH_TCP] == victim->sent &&
               record.received[PATH_TCP] == victim->received,
           "bytes left TCP");
    EXPECT(explains_tactic(reason), "the reason is %s", reason_word(reason));
    trial_saw("%s", reason_word(reason));
    impostor.dismissed = true;
    service_wake(&impostor.task);
    AWAIT("waiting for the impostor to go", impostor.gone);
    connection_close(connection);
}
