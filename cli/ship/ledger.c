#include "ship/ledger.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>

#define HEAD_START "perfrec-ship-ledger "
#define HEAD_VERSION HEAD_START "1 "
#define HEAD_FORMAT HEAD_VERSION "%016" PRIx64 "\n"
#define SPARE_LINES 1024

static uint64_t hash_text(const char *text)
{
        return hash_bytes(0, text, strlen(text));
}

struct ledger_entry *ledger_find(const struct ledger *ledger, const char *path)
{
        return u64map_get_pointer(&ledger->entries, hash_text(path));
}

static void append_line(struct buffer *lines, const struct ledger_entry *entry)
{
        const struct ledger_facts *facts = &entry->facts;
        const char *line = PATH_FORMAT("%c %" PRIu64 " %" PRIu64 " %" PRIu64 " %s\n", facts->state, facts->n_bytes,
                                       facts->closed_wall_ns, facts->n_failures, entry->path);

        buffer_append(lines, line, strlen(line));
}

int ledger_set(struct ledger *ledger, const char *path, struct ledger_facts facts)
{
        uint64_t key = hash_text(path);
        size_t path_bytes = strlen(path) + 1;
        struct ledger_entry *entry = u64map_get_pointer(&ledger->entries, key);

        if (!entry) {
                entry = u64map_ensure(&ledger->entries, key, sizeof(*entry) + path_bytes);
                if (!entry)
                        return -ENOMEM;
                memcpy(entry->path, path, path_bytes);
        }
        entry->facts = facts;
        if (ledger->appendable)
                append_line(&ledger->changes, entry);
        ledger->n_lines++;
        if (facts.state == LEDGER_FORGOTTEN)
                free(u64map_pointer(u64map_remove(&ledger->entries, key)));
        return 0;
}

/* A line that makes no sense is passed over. */
static int take_line(struct ledger *ledger, char *line)
{
        const char *state = strsep(&line, " "), *size = strsep(&line, " "), *closed = strsep(&line, " ");
        const char *failures = strsep(&line, " ");
        struct ledger_facts facts = { .state = (unsigned char)*state };

        if (!line || (*state != LEDGER_WAITING && *state != LEDGER_DONE && *state != LEDGER_FORGOTTEN) ||
            parse_u64(size, 10, &facts.n_bytes) < 0 || parse_u64(closed, 10, &facts.closed_wall_ns) < 0 ||
            parse_u64(failures, 10, &facts.n_failures) < 0)
                return 0;
        return ledger_set(ledger, line, facts);
}

int ledger_load(struct ledger *ledger, const char *path, const char *destination, struct error *error)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        *ledger = (struct ledger){ .path = strdup(path), .destination = hash_text(destination) };
        if (!ledger->path)
                return error_no_memory(error);

        int r = file_read(AT_FDCWD, path, GIB, &text);
        if (r < 0)
                return r == -ENOENT ? 0 : error_set(error, r, "Cannot read %s: %m", path);

        char *line = (char *)text.data;
        if (startswith(line, HEAD_START) && !startswith(line, HEAD_VERSION))
                return error_set(error, -EBADMSG, "%s is of another version; delete it to send everything again",
                                 path);
        if (!startswith(line, PATH_FORMAT(HEAD_FORMAT, ledger->destination))) {
                log_warning(0, "%s is damaged or is for another destination, so everything is sent again", path);
                return 0;
        }
        for (char *end; (end = strchr(line, '\n')); line = end + 1) {
                *end = '\0';
                if (take_line(ledger, line) < 0)
                        return error_no_memory(error);
        }
        return 0;
}

static int rewrite(struct ledger *ledger)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        const char *head = PATH_FORMAT(HEAD_FORMAT, ledger->destination);

        buffer_append(&text, head, strlen(head));
        U64MAP_FOREACH(slot, &ledger->entries)
                append_line(&text, u64map_pointer(slot->value));
        ledger->n_lines = ledger->entries.count;
        return buffer_status(&text) ?: file_replace(ledger->path, text.data, text.size, STORE_FILE_MODE);
}

static int append_changes(const struct ledger *ledger)
{
        if (ledger->changes.size == 0)
                return 0;

        _cleanup_close_ int fd = open(ledger->path, O_WRONLY | O_CLOEXEC);
        off_t end = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
        if (end < 0)
                return -errno;
        return file_pwrite_all(fd, ledger->changes.data, ledger->changes.size, (uint64_t)end)
                       ?: fdatasync(fd) < 0 ? -errno
                                            : 0;
}

int ledger_save(struct ledger *ledger, struct error *error)
{
        bool appends = ledger->appendable && !ledger->changes.failed &&
                       ledger->n_lines <= 2 * ledger->entries.count + SPARE_LINES;

        int r = appends ? append_changes(ledger) : rewrite(ledger);
        buffer_done(&ledger->changes);
        ledger->appendable = r >= 0;
        return r < 0 ? error_set(error, r, "Cannot write %s: %m", ledger->path) : 0;
}

void ledger_done(struct ledger *ledger)
{
        u64map_done_free(&ledger->entries);
        buffer_done(&ledger->changes);
        free(ledger->path);
}
