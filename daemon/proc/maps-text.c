#include "proc/maps-text.h"

#include <perfrec/file.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

/* About a million mappings. */
#define TEXT_MAX_BYTES ((size_t)128 * 1024 * 1024)

int maps_text_read(int dir_fd, const char *path, struct buffer *text)
{
        buffer_clear(text);
        return file_read(dir_fd, path, TEXT_MAX_BYTES, text);
}

static bool take_number(char **text, int base, char separator, uint64_t *ret)
{
        char *end;

        *ret = strtoull(*text, &end, base);
        if (end == *text || *end != separator)
                return false;
        *text = end + 1;
        return true;
}

/* A newline is the one character that the kernel escapes here. */
static char *unescape_path(char *path)
{
        char *to = strchr(path, '\\');
        if (!to)
                return path;

        for (const char *from = to; *from; to++) {
                const char *rest = startswith(from, "\\012");
                *to = (char)(rest ? '\n' : *from);
                from = rest ? rest : from + 1;
        }
        *to = '\0';
        return path;
}

static bool parse_line(char *text, uint32_t prot, struct maps_line *line)
{
        uint64_t major, minor;

        /* The permissions come first, since they rule out most lines. */
        char *mode = strchr(text, ' ');
        if (!mode || strnlen(mode, 6) < 6)
                return false;
        line->prot = (mode[1] == 'r' ? PROT_READ : 0) | (mode[2] == 'w' ? PROT_WRITE : 0) |
                     (mode[3] == 'x' ? PROT_EXEC : 0);
        line->flags = mode[4] == 's' ? MAP_SHARED : MAP_PRIVATE;
        if ((line->prot & prot) != prot)
                return false;

        char *rest = mode + 6;
        if (!take_number(&text, 16, '-', &line->start) || !take_number(&text, 16, ' ', &line->end) ||
            !take_number(&rest, 16, ' ', &line->file_offset) || !take_number(&rest, 16, ':', &major) ||
            !take_number(&rest, 16, ' ', &minor) || !take_number(&rest, 10, ' ', &line->inode))
                return false;

        line->device = makedev((unsigned)major, (unsigned)minor);
        line->path = unescape_path(rest + strspn(rest, " "));
        return line->start < line->end;
}

bool maps_text_next(char **cursor, uint32_t prot, struct maps_line *ret)
{
        while (*cursor)
                if (parse_line(strsep(cursor, "\n"), prot, ret))
                        return true;
        return false;
}
