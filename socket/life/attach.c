#include "socket/life/attach.h"

#include "base/sys.h"
#include "socket/core/family.h"
#include "socket/core/forecast.h"
#include "socket/core/kernel.h"
#include "socket/core/mode.h"
#include "socket/core/share.h"
#include "socket/life/policy.h"
#include "socket/shifted/activity.h"
#include "socket/shifted/attend.h"
#include "socket/shifted/doze.h"
#include "socket/shifted/drive.h"

#include <netinet/tcp.h>

static void (*before_death)(void);

void attach_set_last_words(void (*last_words)(void))
{
    before_death = last_words;
}

bool attach_watch(struct socket *sock)
{
    return (!sock->share || family_subscribe(sock)) && (sock->fd < 0 || attend_kernel(sock));
}

void attach_unwatch(struct socket *sock)
{
    if (sock->fd >= 0)
        service_unwatch(sock->fd);
    family_unsubscribe(sock);
}

void attach_move(struct socket *sock, int fd)
{
    const bool is_watched = sock->spell && sock->kernel_task.enrolled;

    if (is_watched && sock->fd >= 0)
        service_unwatch(sock->fd);
    sock->fd = sock->stats.record->fd = fd;
    if (is_watched && fd >= 0)
        attend_kernel(sock);
    socket_wake(sock);
}

static struct spell *make_spell(struct socket *sock, size_t spare_length, enum path path)
{
    struct spell *spell = spell_new();

    if (spell && !(spell_make_spare(spell, spare_length) && attach_watch(sock))) {
        attach_unwatch(sock);
        spell_free(spell);
        return NULL;
    }
    if (spell) {
        spell->path = path;
        spell->carrier = path == PATH_SHM ? CARRIER_SHM : CARRIER_RDMA;
    }
    return spell;
}

static void begin(struct socket *sock, struct spell *spell)
{
    sock->spell = spell;
    sock->phase = PHASE_SHIFTED;
    records_publish(&sock->stats, sock->fd, false);
    spell->counts[READING] = &sock->stats.record->received[spell->path];
    spell->counts[WRITING] = &sock->stats.record->sent[spell->path];
    /* Another holder may have changed it. */
    mode_changed(sock);
    socket_tell(sock, CHANGE_ATTACHED, -1);
    if (sock->shut[WRITING])
        drive_note(sock, &(struct stream_event){.type = EVENT_SHUT_WRITE});
    drive_look(sock, ASK_INPUT | ASK_OUTPUT, 0);
    service_wake(&sock->task);
}

static bool draw_terms(const struct socket *sock, const struct channel *channel,
                       struct stream_terms *terms)
{
    const bool skips_digest = socket_is_eager(sock) && !channel->lossless && !sock->needs_digest;

    *terms = (struct stream_terms){.authenticated = channel->authenticated,
                                   .lossless = channel->lossless,
                                   .skips_digest = skips_digest,
                                   .is_exposed = share_is_exposed(sock),
                                   .window = channel->receive_window,
                                   .reclaim_limit = channel->reclaim_limit};
    memcpy(terms->identity, channel->identity, sizeof terms->identity);
    return (channel->authenticated && channel->lossless) ||
           sys_call(SYS_getrandom, &terms->random, sizeof terms->random, 0) == sizeof terms->random;
}

enum detail attach_channel(struct socket *sock, struct channel *channel)
{
    const struct peer *peer = channel->peer;
    struct stream_terms terms;

    if (sock->share && !share_move_claim(sock, SHARE_SHIFTED))
        return DETAIL_RELATIVE_USES;

    struct spell *spell =
        draw_terms(sock, channel, &terms) ? make_spell(sock, 0, peer->copy_path) : NULL;

    if (!spell) {
        share_announce(sock, SHARE_OPEN);
        return DETAIL_NO_STREAM;
    }
    stream_begin(&spell->stream, &terms);
    spell->channel = channel;
    channel->no_delay = sys_get_option(sock->fd, IPPROTO_TCP, TCP_NODELAY);
    channel->may_grow &= !sock->share && !share_is_exposed(sock);
    memcpy(sock->stats.record->device, peer->device, sizeof peer->device);
    if (sock->stats.record->shifts == 0)
        socket_set_reason(sock, DETAIL_NONE);
    if (!channel->lossless)
        signals_before_death(before_death);
    socket_log(sock, "link up on %s", channel->lossless ? "shared memory" : peer->device);
    begin(sock, spell);
    return DETAIL_NONE;
}

static struct spell *make_residue(struct socket *sock, size_t spare_length, enum detail detail)
{
    struct spell *spell = make_spell(sock, spare_length, sock->share->park->path);

    if (spell) {
        spell->has_shifted = spell->is_inherited = true;
        socket_set_reason(sock, detail);
    }
    return spell;
}

bool attach_parked(struct socket *sock)
{
    const struct park *park = sock->share->park;
    struct spell *spell = make_residue(sock, park->spare_length, sock->share->detail);

    if (!spell)
        return false;
    spell->stream = park->stream;
    spell->spare.from = park->spare_from;
    spell->spare.length = park->spare_length;
    if (park->spare_length > 0)
        memcpy(spell->spare.area.base, park->spare, park->spare_length);
    sock->error = park->error;
    begin(sock, spell);
    return true;
}

bool attach_estate(struct socket *sock)
{
    struct spell *spell = make_residue(sock, 0, DETAIL_OWNER_KILLED);

    if (!spell)
        return false;
    stream_inherit(&spell->stream, &sock->share->park->stream, sock->share->consumed);
    begin(sock, spell);
    return true;
}

/* With no descriptor the stream cannot look, and so nothing more can be done for it. */
static bool must_end(const struct socket *sock)
{
    return sock->fd < 0 || sock->spell->haste == HASTE_NOW;
}

struct channel *attach_take_channel(struct socket *sock)
{
    struct spell *spell = sock->spell;
    struct channel *channel = spell->channel;
    const struct stream *stream = &spell->stream;
    const bool is_done =
        stream_is_spent(stream) || (spell->haste != HASTE_NONE && spell_may_part(spell));

    if (!channel || !(must_end(sock) || (is_done && !spell_is_fetching(spell))) ||
        !doze_vacate(sock))
        return NULL;
    if (channel->advert || spell_is_fetching(spell)) {
        channel->ops->fail(channel, REASON_LINK_FAILED);
        channel->ops->reclaim(channel, channel_extent(channel), NULL);
    }
    activity_sample(sock);
    forecast_note_channel(sock, channel);
    spell->activity.adverts = channel->adverts;
    socket_tell(sock, CHANGE_CHANNEL_ENDING, -1);
    if (stream->channel < CHANNEL_DEAD)
        drive_note(sock, &(struct stream_event){.type = EVENT_DROP});
    spell->channel = NULL;
    spell->is_steady = spell->reads_channel = false;
    spell->copy_limit = 0;
    drive_advance(sock);
    socket_wake(sock);
    return channel;
}

static void park(struct socket *sock)
{
    const struct spell *spell = sock->spell;
    struct park *park = sock->share->park;

    sock->share->estate = ESTATE_UNREAD;
    *park = (struct park){spell->stream, sock->error, spell->path, spell->spare.from,
                          spell->spare.length};
    if (spell->spare.length > 0)
        memcpy(park->spare, spell->spare.area.base, spell->spare.length);
}

static enum share_state leave_share(struct socket *sock)
{
    sock->share->park->stream.rx.state = RX_TCP;
    sock->share->estate = ESTATE_WHOLE;
    if (sock->stands_in)
        return SHARE_SPENT;
    return sock->barred ? SHARE_KERNEL_ONLY : SHARE_OPEN;
}

static void end(struct socket *sock, bool parks)
{
    struct spell *spell = sock->spell;

    if (parks)
        park(sock);
    /* Whoever reads next will not get this error, and must not find a clean end in its place. */
    else if (sock->error && sock->fd >= 0)
        kernel_reset(sock->fd);
    sock->error = 0;
    if (sock->fd >= 0)
        spell_set_guard(sock, false);
    if (sock->fd >= 0 && sock->shut[READING] && !parks)
        sys_shutdown(sock->fd, SHUT_RD);
    attach_unwatch(sock);
    sock->spell = NULL;
    sock->phase = PHASE_TCP;
    sock->stats.record->sending_on = sock->stats.record->receiving_on = CARRIER_TCP;
    if (!parks)
        policy_note_return(sock, spell);
    if (sock->share)
        share_announce(sock, parks ? SHARE_PARKED : leave_share(sock));
    spell_free(spell);
    socket_tell(sock, CHANGE_DETACHED, -1);
    socket_wake(sock);
    service_wake(&sock->task);
}

void attach_end_if_due(struct socket *sock)
{
    const struct spell *spell = sock->spell;
    const struct stream *stream = &spell->stream;
    const bool is_wanted = share_wanted(sock) || (sock->share && sock->life == LIFE_LEFT);
    const bool is_plain =
        stream_is_over(stream) || (spell->haste == HASTE_ALL && spell_may_part(spell));

    if (spell->channel)
        return;
    /* An error is kept for whoever reads next, if that can be done. */
    if (is_wanted && stream_has_sent_all(stream) && !must_end(sock) && (!is_plain || sock->error))
        end(sock, true);
    else if (must_end(sock) || (is_plain && (!sock->error || spell->haste == HASTE_ALL)))
        end(sock, false);
}
