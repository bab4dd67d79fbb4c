#include "stats/records.h"

#include "base/lock.h"
#include "base/os/own_fd.h"
#include "base/os/self.h"
#include "base/sys.h"

#include <sys/resource.h>

#define MOST_SLOTS 262143

_Static_assert(REASON_COUNT <= RECORD_MOST_REASONS, "each reason has a counter");

static struct records {
    struct lock lock;
    struct record_file *file;
    bool tried;
    bool visible;
    int fd;
    uint32_t slots;
    uint32_t used;
    uint32_t taken;
    uint64_t first_free; /* 1 + its index; a free slot keeps the next in `sent` */
    uint64_t serial;
    struct record_totals totals; /* they outlast the file */
} records;

static _Atomic unsigned holds;

static size_t file_size(void)
{
    return sizeof(struct record_file) + records.slots * sizeof(struct record);
}

/* Growing a file past the limit would raise SIGXFSZ. */
static uint32_t slots_allowed(void)
{
    struct rlimit limit;

    if (sys_getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(struct record_file))
        return 0;
    return (uint32_t)min_size((limit.rlim_cur - sizeof(struct record_file)) / sizeof(struct record),
                              MOST_SLOTS);
}

static void unmap_file(void)
{
    if (records.file)
        sys_munmap(records.file, file_size());
    records.file = NULL;
    records.first_free = records.used = 0;
}

static void open_file(void)
{
    unmap_file();
    records.tried = true;
    records.slots = slots_allowed();
    if (records.slots == 0)
        return;
    records.fd = own_fd_adopt(sys_memfd_create(RECORD_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (records.fd >= 0 && sys_ftruncate(records.fd, (off_t)file_size()) == 0 &&
        sys_fcntl(records.fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)
        records.file = sys_map_sparse(file_size(), MAP_SHARED, records.fd);
    if (!records.file) {
        own_fd_close(records.fd);
        return;
    }
    sys_madvise(records.file, file_size(), MADV_DONTDUMP);
    records.visible = true;
    records.file->version = RECORD_VERSION;
    records.file->pid = self_pid();
    records.file->has_totals = 1;
    records.file->totals = records.totals;
    records.file->magic = RECORD_MAGIC;
}

static struct record *take_slot(void)
{
    if (!records.visible)
        return NULL;
    if (records.first_free > 0 && records.first_free <= records.used) {
        struct record *slot = &records.file->slots[records.first_free - 1];

        records.first_free = slot->sent[0];
        return slot;
    }
    if (records.used == records.slots)
        return NULL;
    records.file->used = ++records.used;
    return &records.file->slots[records.used - 1];
}

void records_publish(struct stats *stats, int fd, bool is_new)
{
    if (stats->record != &stats->own)
        return;
    lock_take(&records.lock);
    if (!records.visible && records.taken == 0 && holds == 0 && (is_new || !records.tried))
        open_file();

    struct record *slot = take_slot();
    if (slot) {
        *slot = stats->own;
        slot->fd = fd;
        __atomic_store_n(&slot->serial, ++records.serial, __ATOMIC_RELEASE);
        stats->record = slot;
        records.taken++;
    }
    lock_release(&records.lock);
}

void records_release(struct stats *stats)
{
    struct record *slot = stats->record;

    if (slot == &stats->own)
        return;
    stats->record = &stats->own;
    lock_take(&records.lock);
    __atomic_store_n(&slot->serial, 0, __ATOMIC_RELEASE);
    slot->sent[0] = records.first_free;
    records.first_free = (uint64_t)(slot - records.file->slots) + 1;
    records.taken--;
    lock_release(&records.lock);
}

static void publish_totals(void)
{
    if (records.file)
        records.file->totals = records.totals;
}

void records_count_peers(enum carrier carrier, int change)
{
    lock_take(&records.lock);
    records.totals.peers[carrier] += (uint32_t)change;
    publish_totals();
    lock_release(&records.lock);
}

void records_count_pinned(ptrdiff_t change)
{
    lock_take(&records.lock);
    records.totals.pinned += (uint64_t)change;
    publish_totals();
    lock_release(&records.lock);
}

void records_count_shift(enum carrier carrier)
{
    lock_take(&records.lock);
    records.totals.shifts[carrier]++;
    publish_totals();
    lock_release(&records.lock);
}

void records_count_return(enum reason reason)
{
    lock_take(&records.lock);
    records.totals.returns[reason]++;
    publish_totals();
    lock_release(&records.lock);
}

void records_note_unwritten(enum log_file file, int error)
{
    lock_take(&records.lock);
    *(file == LOG_FILE_LOG ? &records.totals.log_error : &records.totals.report_error) =
        (uint32_t)error;
    publish_totals();
    lock_release(&records.lock);
}

void records_hide(void)
{
    lock_take(&records.lock);
    if (records.visible)
        own_fd_close(records.fd);
    records.visible = false;
    lock_release(&records.lock);
}

void records_hold(void)
{
    holds++;
}

void records_resume(void)
{
    holds--;
}

void records_after_fork(void)
{
    holds = 0;
    if (records.visible)
        own_fd_close(records.fd);
    unmap_file();
    records = (struct records){0};
}

void records_restart(struct stats *stats)
{
    stats->own = (struct record){.local = stats->own.local,
                                 .peer = stats->own.peer,
                                 .reason = stats->own.reason,
                                 .detail = stats->own.detail,
                                 .accepted = stats->own.accepted};
    stats->record = &stats->own;
}
