#include "ini-text.h"
#include <ctype.h>
#include <perfrec/file.h>
#include <perfrec/ini-file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

#define WORD_BYTES 128U

struct parser {
        struct ini_reader *reader;
        const char *cursor, *end;
        char *line; /* has room for the longest */
        const struct ini_section *section;
        char name[WORD_BYTES];
        struct ini_entry entry;
        struct error *error;
};

static int deliver(struct parser *parser, const char *key, const char *value)
{
        if (++parser->reader->n_entries > INI_ENTRIES_MAX)
                return error_set(parser->error, -EINVAL, "a configuration has at most %u sections and settings",
                                 INI_ENTRIES_MAX);
        parser->entry.kind = parser->section->kind;
        parser->entry.name = parser->name;
        parser->entry.key = key;
        parser->entry.value = value;
        return parser->section->take ? parser->section->take(parser->reader->context, &parser->entry, parser->error)
                                     : 0;
}

static int find_section(struct parser *parser, const char *kind)
{
        struct suggestion suggestion = { .word = kind };

        for (const struct ini_section *section = parser->reader->sections; section->kind; section++) {
                if (streq(section->kind, kind)) {
                        parser->section = section;
                        return 0;
                }
                suggestion_offer(&suggestion, section->kind);
        }
        if (!suggestion.best[0])
                return error_set(parser->error, -EINVAL, "unknown section [%.100s]; see perfrecd.conf(5)", kind);
        return error_set(parser->error, -EINVAL, "unknown section [%.100s]; did you mean [%s]?", kind,
                         suggestion.best);
}

/* The text follows the opening bracket. */
static int take_header(struct parser *parser, char *text)
{
        char *close = strchr(text, ']'), *rest;

        if (!close)
                return error_set(parser->error, -EINVAL, "the section [%.100s lacks its ]", text);
        *close = '\0';
        if (ini_text_value(close + 1, &rest, parser->error) < 0 || *rest)
                return error_set(parser->error, -EINVAL, "only a comment may follow [%.100s] on its line", text);

        char *kind = text_strip(text), *name = kind + strcspn(kind, " \t");
        if (*name)
                *name++ = '\0';
        ini_text_fold(kind);
        int r = find_section(parser, kind);
        if (r >= 0)
                r = ini_text_value(name, &name, parser->error);
        if (r < 0)
                return r;

        if (parser->section->named && !*name)
                return error_set(parser->error, -EINVAL, "[%s] needs a name: [%s NAME]", kind, kind);
        if (!parser->section->named && *name)
                return error_set(parser->error, -EINVAL, "[%s] takes no name", kind);
        if (strlen(name) >= sizeof(parser->name))
                return error_set(parser->error, -EINVAL, "the name '%.40s...' is too long", name);
        text_copy(parser->name, sizeof(parser->name), name);
        return deliver(parser, NULL, NULL);
}

/* A line ends with LF, CRLF or CR. */
static int next_line(struct parser *parser)
{
        const char *start = parser->cursor, *stop = start;

        while (stop < parser->end && *stop != '\n' && *stop != '\r')
                stop++;
        parser->cursor = stop;
        if (parser->cursor < parser->end && *parser->cursor == '\r')
                parser->cursor++;
        if (parser->cursor < parser->end && *parser->cursor == '\n')
                parser->cursor++;
        parser->entry.line++;

        /* In UTF-16, an empty line has its NUL behind its end. */
        size_t length = (size_t)(stop - start);
        if (memchr(start, '\0', MIN(length + 2, (size_t)(parser->end - start))))
                return error_set(parser->error, -EINVAL,
                                 "a NUL byte: the file is damaged or in UTF-16; save it as UTF-8");
        if (length > INI_LINE_MAX_BYTES)
                return error_set(parser->error, -EINVAL, "the line is longer than %u bytes", INI_LINE_MAX_BYTES);
        memcpy(parser->line, start, length);
        parser->line[length] = '\0';
        ini_text_clean(parser->line);
        return 0;
}

static int take_assignment(struct parser *parser, char *text)
{
        size_t length = strcspn(text, "=:");
        if (length == 0 || text[length] == '\0')
                return error_set(parser->error, -EINVAL, "'%.100s' is not KEY = VALUE, a [section] or a # comment",
                                 text);
        text[length] = '\0';

        char *key = text_strip(text), *value;
        if (strlen(key) >= WORD_BYTES || strchr(key, ';'))
                return error_set(parser->error, -EINVAL, "'%.100s' is not a key", key);
        if (!parser->section)
                return error_set(parser->error, -EINVAL, "the key '%s' stands before any [section]", key);
        ini_text_fold(key);

        int r = ini_text_value(text + length + 1, &value, parser->error);
        return r < 0 ? error_prefix(parser->error, r, "%s", key) : deliver(parser, key, value);
}

static int take_line(struct parser *parser)
{
        char *text = text_strip(parser->line);

        if (*text == '\0' || *text == '#' || *text == ';')
                return 0;

        /* Such a character may be invisible, and the line then looks right. */
        bool is_ascii = true;
        for (const char *c = text; *c; c++)
                is_ascii &= isascii(*c) != 0;

        int r = *text == '[' ? take_header(parser, text + 1) : take_assignment(parser, text);
        if (r != -EINVAL || is_ascii)
                return r;
        return error_prefix(parser->error, r, "the line has a character outside ASCII, so try typing it again");
}

int ini_read_bytes(struct ini_reader *reader, const char *file, const void *data, size_t n_bytes,
                   struct error *error)
{
        _cleanup_free_ char *line = malloc(INI_LINE_MAX_BYTES + 1);
        if (!line)
                return error_no_memory(error);
        struct parser parser = {
                .reader = reader,
                .cursor = data,
                .end = (const char *)data + n_bytes,
                .line = line,
                .entry = { .file = file, .file_number = ++reader->n_files },
                .error = error,
        };

        while (parser.cursor < parser.end) {
                int r = next_line(&parser);
                if (r >= 0)
                        r = take_line(&parser);
                if (r < 0)
                        return error_prefix(error, r, "%s:%u", file, parser.entry.line);
        }
        return 0;
}

static int refuse_path(const char *path, int code, struct error *error)
{
        if (code == -ENOMEM)
                return error_no_memory(error);
        if (code == -EFBIG)
                return error_set(error, -EINVAL, "%s is larger than %s", path, FORMAT_SIZE(INI_FILE_MAX_BYTES));
        error_set(error, code, "Cannot read %s: %m", path);
        return -EINVAL;
}

static int read_file(struct ini_reader *reader, const char *path, bool may_be_absent, struct error *error)
{
        _cleanup_(buffer_done) struct buffer content = { 0 };

        int r = file_read(AT_FDCWD, path, INI_FILE_MAX_BYTES, &content);
        if (r < 0)
                return r == -ENOENT && may_be_absent ? 0 : refuse_path(path, r, error);
        return ini_read_bytes(reader, path, content.data, content.size, error);
}

static int read_drop_ins(struct ini_reader *reader, const char *folder, struct error *error)
{
        _cleanup_(strings_done) struct strings names = { 0 };
        uint32_t n_drop_ins = 0;

        int r = folder_list(AT_FDCWD, folder, &names);
        if (r < 0)
                return r == -ENOENT ? 0 : refuse_path(folder, r, error);

        ARRAY_FOREACH(name, &names) {
                /* Editors and package managers leave their copies under other endings, or hide them. */
                if (!endswith(*name, ".conf") || strchr(".#~", **name))
                        continue;
                if (++n_drop_ins > INI_DROP_INS_MAX)
                        return error_set(error, -EINVAL, "%s has more than %u files", folder, INI_DROP_INS_MAX);
                r = read_file(reader, PATH_FORMAT("%s/%s", folder, *name), false, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

int ini_read_files(struct ini_reader *reader, const char *path, bool may_be_absent, struct error *error)
{
        const char *slash = strrchr(path, '/');

        int r = read_file(reader, path, may_be_absent, error);
        if (r < 0)
                return r;
        return read_drop_ins(reader, PATH_FORMAT("%.*sconf.d", slash ? (int)(slash + 1 - path) : 0, path), error);
}

int ini_refuse_key(const struct ini_entry *entry, const char *nearest, struct error *error)
{
        return error_set(error, -EINVAL, "unknown key '%s' in [%s%s%s]; %s", entry->key, entry->kind,
                         *entry->name ? " " : "", entry->name,
                         *nearest ? PATH_FORMAT("did you mean '%s'?", nearest) : "see perfrecd.conf(5)");
}
