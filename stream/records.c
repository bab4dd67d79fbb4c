#include "stream/records.h"

#include "base/own_fd.h"
#include "base/self.h"
#include "base/sys.h"
#include "stream/kernel.h"

#include <sys/resource.h>

#define MOST_SLOTS 262143

static OFTEN_DATA struct records {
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
    records.file->magic = RECORD_MAGIC;
}

static OFTEN struct record *take_slot(void)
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

static OFTEN void publish(struct conn *conn, bool tries_again)
{
    if (conn->record != &conn->facts)
        return;
    lock_take(&records.lock);
    if (!records.visible && records.taken == 0 && holds == 0 && (tries_again || !records.tried))
        open_file();

    struct record *slot = take_slot();
    if (slot) {
        *slot = conn->facts;
        slot->fd = conn->fd;
        __atomic_store_n(&slot->serial, ++records.serial, __ATOMIC_RELEASE);
        conn->record = slot;
        records.taken++;
    }
    lock_release(&records.lock);
}

void records_publish(struct conn *conn)
{
    publish(conn, false);
}

OFTEN void records_publish_new(struct conn *conn)
{
    publish(conn, true);
}

OFTEN void records_release(struct conn *conn)
{
    struct record *slot = conn->record;

    if (slot == &conn->facts)
        return;
    conn->record = &conn->facts;
    lock_take(&records.lock);
    __atomic_store_n(&slot->serial, 0, __ATOMIC_RELEASE);
    slot->sent[0] = records.first_free;
    records.first_free = (uint64_t)(slot - records.file->slots) + 1;
    records.taken--;
    lock_release(&records.lock);
}

void records_locate(struct conn *conn)
{
    if (conn->facts.local.any.sa_family == AF_UNSPEC &&
        kernel_own_address(conn->fd, &conn->facts.local))
        conn->record->local = conn->facts.local;
}

struct record records_snapshot(const struct conn *conn)
{
    struct record record = *conn->record;

    if (record.carrier == CARRIER_TCP && record.reason == REASON_NONE &&
        (conn->closed || !conn->link))
        record.reason = REASON_SHORT;
    return record;
}

static void withdraw_each(struct conn *conn, void *unused)
{
    (void)unused;
    conn->facts = *conn->record;
    conn->facts.serial = 0;
    records_release(conn);
}

void records_hide(void)
{
    lock_take(&records.lock);
    if (records.visible)
        own_fd_close(records.fd);
    records.visible = false;
    lock_release(&records.lock);
    conn_for_each(withdraw_each, NULL);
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

void records_restart(struct conn *conn)
{
    conn->facts = (struct record){.local = conn->facts.local,
                                  .peer = conn->facts.peer,
                                  .reason = conn->facts.reason,
                                  .accepted = conn->facts.accepted};
    conn->record = &conn->facts;
}
