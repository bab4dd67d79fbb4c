#include "config/text_file.h"

#include "base/sys.h"
#include "config/startup.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define NULL_DEVICE makedev(1, 3)
#define BOM "\xef\xbb\xbf"

/* The functions that return a string give the cause of their failure, or NULL. */

static const char *read_all(int fd, struct text_file *file)
{
    struct stat status;

    if (sys_fstat(fd, &status) != 0)
        return strerrordesc_np(errno);
    if (!S_ISREG(status.st_mode) && !(S_ISCHR(status.st_mode) && status.st_rdev == NULL_DEVICE))
        return S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file";
    if (status.st_size > (off_t)MAX_CONFIG_BYTES)
        return "it is larger than 1 MiB";
    file->text = calloc((size_t)status.st_size + 1, 1);
    if (!file->text)
        return "out of memory";
    while (file->size < (size_t)status.st_size) {
        const ssize_t got =
            sys_read(fd, file->text + file->size, (size_t)status.st_size - file->size);

        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return strerrordesc_np(errno);
        file->size += got > 0 ? (size_t)got : 0;
    }
    return NULL;
}

static const char *decode_utf16(struct text_file *file, size_t *length)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");

    if ((intptr_t)converter == -1)
        return "iconv cannot convert UTF-16 here; save it as UTF-8 text";

    size_t left = file->size;
    size_t room = left / 2 * 3;
    char *const text = calloc(room + 1, 1);
    char *in = file->text;
    char *out = text;
    const bool converted = text && iconv(converter, &in, &left, &out, &room) != (size_t)-1;

    iconv_close(converter);
    free(file->text);
    file->text = text;
    *length = (size_t)(out - text);
    return converted ? NULL : text ? "it is not valid UTF-16" : "out of memory";
}

/* Drops a BOM, and makes every line end a newline. */
static void tidy(char *text)
{
    char *out = text;

    for (const char *in = text + (strncmp(text, BOM, strlen(BOM)) ? 0 : strlen(BOM)); *in; in++) {
        if (*in != '\r')
            *out++ = *in;
        else if (in[1] != '\n')
            *out++ = '\n';
    }
    *out = '\0';
}

static const char *decode(struct text_file *file)
{
    size_t length = file->size;

    if (!strncmp(file->text, "\xff\xfe", 2) || !strncmp(file->text, "\xfe\xff", 2)) {
        const char *cause = decode_utf16(file, &length);

        if (cause)
            return cause;
    }
    if (strlen(file->text) != length)
        return "it holds NUL bytes; save it as UTF-8 text";
    tidy(file->text);
    return NULL;
}

static const char *load(const char *path, struct text_file *file)
{
    const int fd = sys_open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);

    if (fd < 0)
        return strerrordesc_np(errno);

    const char *cause = read_all(fd, file);

    sys_close(fd);
    return cause || !file->text ? cause : decode(file);
}

bool text_file_read(struct configuration *configuration, const char *name, struct place asker,
                    struct text_file *file)
{
    const struct place whole = {name, 0};
    const char *path = startup_path(configuration, name, asker.file ? asker : whole);

    *file = (struct text_file){.name = name};
    if (!path)
        return false;

    const char *cause = load(path, file);

    if (!cause)
        return true;
    free(file->text);
    file->text = NULL;
    if (asker.file)
        return configuration_problem(configuration, asker, "cannot read %s: %s", name, cause);
    return configuration_problem(configuration, whole, "cannot read it: %s", cause);
}

void text_file_each_line(const struct text_file *file,
                         void (*take)(void *context, struct word line, struct place place),
                         void *context)
{
    struct place place = {file->name, 1};

    for (const char *start = file->text; *start; place.line++) {
        const char *const end = strchrnul(start, '\n');
        const struct word line = word_between(start, start + strcspn(start, "#\n"));

        if (line.length)
            take(context, line, place);
        start = *end ? end + 1 : end;
    }
}
