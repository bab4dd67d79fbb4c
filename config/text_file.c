#include "config/text_file.h"

#include "base/sys.h"
#include "config/startup.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define NULL_DEVICE makedev(1, 3)
#define BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define DOS_END_OF_FILE '\x1a'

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

static char *put_utf8(char *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    *out++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

static uint32_t utf16_unit(const uint8_t *bytes, bool big_endian)
{
    return big_endian ? (uint32_t)bytes[0] << 8 | bytes[1] : (uint32_t)bytes[1] << 8 | bytes[0];
}

/* Not iconv, which would load its modules into the program. */
static const char *decode_utf16(struct text_file *file, size_t *length)
{
    const uint8_t *const bytes = (const uint8_t *)file->text;
    const bool big_endian = bytes[0] == 0xfe;
    char *const text = calloc(file->size / 2 * 3 + 1, 1);
    char *out = text;

    if (!text)
        return "out of memory";
    for (size_t i = 0; i + 2 <= file->size; i += 2) {
        uint32_t code = utf16_unit(bytes + i, big_endian);

        if ((code & 0xfc00) == 0xd800 && i + 4 <= file->size) {
            i += 2;
            code = 0x10000 + ((code & 0x3ff) << 10 | (utf16_unit(bytes + i, big_endian) & 0x3ff));
        }
        out = put_utf8(out, code);
    }
    free(file->text);
    file->text = text;
    *length = (size_t)(out - text);
    return NULL;
}

static void tidy(char *text)
{
    char *out = text;

    for (const char *in = text; *in; in++) {
        if (!strncmp(in, BOM, strlen(BOM))) {
            in += strlen(BOM) - 1;
        } else if (!strncmp(in, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE))) {
            in += strlen(NO_BREAK_SPACE) - 1;
            *out++ = ' ';
        } else if (*in == '\r') {
            const size_t returns = strspn(in, "\r");
            const bool before_newline = in[returns] == '\n';

            out = (char *)memset(out, '\n', returns) + (before_newline ? 0 : returns);
            in += returns - 1;
        } else if (*in != DOS_END_OF_FILE || in[1]) {
            *out++ = *in;
        }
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
