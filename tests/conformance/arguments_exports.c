/* No call that Shunt takes over may be missing from the tables of odd arguments. */
#include "tests/conformance/arguments/arguments.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/stat.h>

/* clang-format off */
static const struct signature exempt[] = {
    /* These copy or end the caller whatever their arguments are. */
    {LIBC(fork)}, {LIBC(_Fork)}, {LIBC(vfork)}, {LIBC(daemon)}, {LIBC(_exit)}, {LIBC(pthread_exit)},
    /* These have no odd argument that libc checks, or that leaves the process as it was. */
    {LIBC(fclose)}, {LIBC(__register_atfork)}, {LIBC(initgroups)},
    {LIBC(aio_read)}, {LIBC(aio_read64)}, {LIBC(aio_write)}, {LIBC(aio_write64)},
    /* posix_spawn() stands for these, which one macro makes and an older libc lacks. */
    {LIBC(pidfd_spawn)}, {LIBC(pidfd_spawnp)},
    {0},
};
/* clang-format on */

static const struct signature *tables[32] = {exempt};
static size_t table_count = 1;

void note_calls(const struct signature *calls)
{
    if (table_count < COUNT_OF(tables))
        tables[table_count++] = calls;
}

/* By address, so that a call stands for its aliases. */
static bool is_listed(const char *name)
{
    const void *function = dlsym(RTLD_DEFAULT, name);

    for (size_t i = 0; i < table_count; i++)
        for (const struct signature *call = tables[i]; call->name; call++)
            if (dlsym(RTLD_DEFAULT, call->name) == function)
                return true;
    return false;
}

static const char *map_library(void)
{
    Dl_info library;
    struct stat status;

    CHECK(dladdr(dlsym(RTLD_DEFAULT, "syscall"), &library));

    const int file = MUST(open(library.dli_fname, O_RDONLY));

    MUST(fstat(file, &status));

    const char *image = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);

    CHECK(image != MAP_FAILED);
    return image;
}

CASE(every_export_gets_odd_arguments, SHUNT_ONLY)
{
    void *libc = dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD);
    const char *image = map_library();
    const ElfW(Shdr) *sections = (const void *)(image + ((const ElfW(Ehdr) *)image)->e_shoff);
    const ElfW(Shdr) *table = sections;
    unsigned listed = 0;

    while (table->sh_type != SHT_DYNSYM)
        table++;
    for (size_t at = 0; at < table->sh_size; at += sizeof(ElfW(Sym))) {
        const ElfW(Sym) *symbol = (const void *)(image + table->sh_offset + at);
        const char *name = image + sections[table->sh_link].sh_offset + symbol->st_name;

        /* A call that this libc lacks has no twin, and syscall() is in every table. */
        if (symbol->st_shndx == SHN_UNDEF || !dlsym(libc, name) || strcmp(name, "syscall") == 0)
            continue;
        if (is_listed(name))
            listed++;
        else
            (void)fprintf(stderr, "no table has %s()\n", name);
    }
    CHECK(listed > 0);
}
