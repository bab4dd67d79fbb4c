#include "cli/run/executable.h"

#include "cli/command.h"

#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DEFAULT_PATH "/bin:/usr/bin"
#define MAX_INTERPRETERS 4
#define NOT_LOADED ", so Shunt is not loaded"

/* The start of a file: an ELF header, or a #! line. */
union head {
    ElfW(Ehdr) elf;
    char text[256];
};

static char *search_path(const char *name)
{
    const char *directory = getenv("PATH");

    if (strchr(name, '/'))
        return format_text("%s", name);
    for (directory = directory ? directory : DEFAULT_PATH;; directory++) {
        const int length = (int)strcspn(directory, ":");
        char *path = format_text("%.*s%s%s", length, directory, length ? "/" : "", name);
        struct stat status;

        if (access(path, X_OK) == 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode))
            return path;
        free(path);
        directory += length;
        if (!*directory)
            return NULL;
    }
}

/* Returns the open file, or -1. */
static int read_head(const char *path, union head *head)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    memset(head, 0, sizeof *head);
    if (fd >= 0 && pread(fd, head, sizeof *head - 1, 0) < 0)
        head->text[0] = '\0';
    return fd;
}

static const char *privilege_obstacle(const char *path)
{
    struct stat status;

    if (stat(path, &status) != 0)
        return NULL;
    if ((status.st_mode & S_ISUID) && status.st_uid != getuid())
        return "is setuid" NOT_LOADED;
    if ((status.st_mode & S_ISGID) && (status.st_mode & S_IXGRP) && status.st_gid != getgid())
        return "is setgid" NOT_LOADED;
    if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        return "has file capabilities" NOT_LOADED;
    return NULL;
}

static bool is_foreign(const ElfW(Ehdr) * elf)
{
    union head own;
    const int fd = read_head("/proc/self/exe", &own);

    if (fd < 0)
        return false;
    close(fd);
    return elf->e_ident[EI_CLASS] != own.elf.e_ident[EI_CLASS] ||
           elf->e_machine != own.elf.e_machine;
}

static bool read_section(int fd, const ElfW(Ehdr) * elf, unsigned index, ElfW(Shdr) * section)
{
    const off_t offset = (off_t)(elf->e_shoff + index * sizeof *section);

    return index < elf->e_shnum && pread(fd, section, sizeof *section, offset) == sizeof *section;
}

/* Go's linker has written this section since 1.13, and strip keeps it. */
static bool is_go(int fd, const ElfW(Ehdr) * elf)
{
    static const char wanted[] = ".go.buildinfo";
    char name[sizeof wanted];
    ElfW(Shdr) names;
    ElfW(Shdr) section;

    if (!read_section(fd, elf, elf->e_shstrndx, &names))
        return false;
    for (unsigned i = 0; read_section(fd, elf, i, &section); i++)
        if (pread(fd, name, sizeof name, (off_t)(names.sh_offset + section.sh_name)) ==
                sizeof name &&
            memcmp(name, wanted, sizeof name) == 0)
            return true;
    return false;
}

static const char *elf_obstacle(int fd, const ElfW(Ehdr) * elf)
{
    if (memcmp(elf->e_ident, ELFMAG, SELFMAG) != 0)
        return NULL;
    if (is_foreign(elf))
        return "is built for another architecture" NOT_LOADED;
    if (is_go(fd, elf))
        return "is a Go program, so it makes its system calls past Shunt";
    for (unsigned i = 0; i < elf->e_phnum; i++) {
        ElfW(Phdr) segment;
        const off_t offset = (off_t)(elf->e_phoff + i * sizeof segment);

        if (pread(fd, &segment, sizeof segment, offset) != sizeof segment ||
            segment.p_type == PT_INTERP)
            return NULL;
    }
    return "is statically linked" NOT_LOADED;
}

/* Returns the interpreter of a script, which is then what counts. */
static char *examine(const char *path)
{
    union head head;
    const int fd = read_head(path, &head);
    char *interpreter = NULL;

    if (!strncmp(head.text, "#!", 2)) {
        const char *const start = head.text + 2 + strspn(head.text + 2, " \t");

        interpreter = format_text("%.*s", (int)strcspn(start, " \t\n"), start);
    } else {
        const char *obstacle = privilege_obstacle(path);

        obstacle = obstacle ? obstacle : elf_obstacle(fd, &head.elf);
        if (obstacle)
            warnx("warning: %s %s and its connections stay on TCP", path, obstacle);
    }
    if (fd >= 0)
        close(fd);
    return interpreter;
}

void executable_warn(const char *name)
{
    char *path = search_path(name);

    for (int i = 0; path && i <= MAX_INTERPRETERS; i++) {
        char *interpreter = examine(path);

        free(path);
        path = interpreter;
    }
    free(path);
}
