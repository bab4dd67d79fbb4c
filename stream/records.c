#include "stream/records.h"

#include "base/own_fd.h"
#include "base/self.h"
#include "base/sys.h"

#include <sys/resource.h>

#define SLOTS 262143
#define FILE_SIZE (sizeof(struct record_file) + SLOTS * sizeof(struct record))

static struct records {
    struct lock lock;
    struct record_file *file;
    bool tried;
    bool visible;
    int fd;
    uint32_t used;
    uint64_t first_free; /* 1 + its index; a free slot keeps the next in `sent` */
    uint64_t serial;
} records;

static void open_file(void)
{
    struct rlimit limit;
    void *file = NULL;

    records.tried = true;
    /* Growing a file past the limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < FILE_SIZE)
        return;
    records.fd = own_fd_adopt(memfd_create(RECORD_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (records.fd >= 0 && ftruncate(records.fd, FILE_SIZE) == 0 &&
        REAL(fcntl)(records.fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)
        file = sys_map_sparse(FILE_SIZE, MAP_SHARED, records.fd);
    if (!file) {
        own_fd_close(records.fd);
        return;
    }
    madvise(file, FILE_SIZE, MADV_DONTDUMP);
    records.file = file;
    records.visible = true;
    records.file->version = RECORD_VERSION;
    records.file->pid = self_pid();
    records.file->magic = RECORD_MAGIC;
}

static struct record *take_slot(void)
{
    if (!records.tried)
        open_file();
    if (!records.file)
        return NULL;
    if (records.first_free > 0 && records.first_free <= records.used) {
        struct record *slot = &records.file->slots[records.first_free - 1];

        records.first_free = slot->sent[0];
        return slot;
    }
    if (records.used == SLOTS)
        return NULL;
    records.file->used = ++records.used;
    return &records.file->slots[records.used - 1];
}

void records_publish(struct conn *conn)
{
    if (conn->record != &conn->facts)
        return;
    lock_take(&records.lock);
    struct record *slot = take_slot();
    if (slot) {
        *slot = conn->facts;
        __atomic_store_n(&slot->serial, ++records.serial, __ATOMIC_RELEASE);
        conn->record = slot;
    }
    lock_release(&records.lock);
}

void records_withdraw(struct conn *conn)
{
    struct record *slot = conn->record;

    if (slot == &conn->facts)
        return;
    conn->facts = *slot;
    conn->facts.serial = 0;
    conn->record = &conn->facts;
    lock_take(&records.lock);
    __atomic_store_n(&slot->serial, 0, __ATOMIC_RELEASE);
    slot->sent[0] = records.first_free;
    records.first_free = (uint64_t)(slot - records.file->slots) + 1;
    lock_release(&records.lock);
}

struct record records_snapshot(const struct conn *conn)
{
    struct record record = *conn->record;

    if (record.carrier == CARRIER_TCP && record.reason == REASON_NONE &&
        (conn->closed || !conn->link))
        record.reason = REASON_SHORT;
    return record;
}

void records_hide(void)
{
    lock_take(&records.lock);
    if (records.visible)
        own_fd_close(records.fd);
    records.visible = false;
    lock_release(&records.lock);
}

void records_after_fork(void)
{
    if (records.visible)
        own_fd_close(records.fd);
    if (records.file)
        munmap(records.file, FILE_SIZE);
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
