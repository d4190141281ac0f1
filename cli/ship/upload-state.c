#include "ship/upload-state.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <perfrec/store.h>

#define HEAD_START "perfrec-ship-ledger "
#define HEAD_VERSION HEAD_START "1 "
#define HEAD_FORMAT HEAD_VERSION "%016" PRIx64 "\n"
#define SPARE_LINES 1024

struct upload_entry *upload_state_find(const struct upload_state *state, const char *path)
{
        return u64map_get_pointer(&state->entries, hash_text(0, path));
}

static void append_line(struct buffer *lines, const struct upload_entry *entry)
{
        const struct upload_facts *facts = &entry->facts;
        const char *line = PATH_FORMAT("%c%.0" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %s\n", facts->stage,
                                       facts->replaced_bytes, facts->n_bytes, facts->closed_wall_ns,
                                       facts->n_failures, entry->path);

        buffer_append(lines, line, strlen(line));
}

int upload_state_set(struct upload_state *state, const char *path, struct upload_facts facts)
{
        uint64_t key = hash_text(0, path);
        size_t path_bytes = strlen(path) + 1;
        struct upload_entry *entry = u64map_get_pointer(&state->entries, key);

        if (!entry) {
                entry = u64map_ensure(&state->entries, key, sizeof(*entry) + path_bytes);
                if (!entry)
                        return -ENOMEM;
                memcpy(entry->path, path, path_bytes);
        }
        entry->facts = facts;
        if (state->appendable)
                append_line(&state->changes, entry);
        state->n_lines++;
        if (facts.stage == UPLOAD_FORGOTTEN)
                free(u64map_pointer(u64map_remove(&state->entries, key)));
        return 0;
}

/* A line that makes no sense is passed over. */
static int take_line(struct upload_state *state, char *line)
{
        const char *stage = strsep(&line, " "), *size = strsep(&line, " "), *closed = strsep(&line, " ");
        const char *failures = strsep(&line, " ");
        struct upload_facts facts = { .stage = (unsigned char)*stage };

        if (!line || (*stage != UPLOAD_WAITING && *stage != UPLOAD_DONE && *stage != UPLOAD_FORGOTTEN) ||
            (stage[1] && parse_u64(stage + 1, 10, &facts.replaced_bytes) < 0) ||
            parse_u64(size, 10, &facts.n_bytes) < 0 || parse_u64(closed, 10, &facts.closed_wall_ns) < 0 ||
            parse_u64(failures, 10, &facts.n_failures) < 0)
                return 0;
        return upload_state_set(state, line, facts);
}

int upload_state_load(struct upload_state *state, const char *path, const char *destination, struct error *error)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        *state = (struct upload_state){ .path = strdup(path), .destination = hash_text(0, destination) };
        if (!state->path)
                return error_no_memory(error);

        int r = file_read(AT_FDCWD, path, GIB, &text);
        if (r < 0)
                return r == -ENOENT ? 0 : error_set(error, r, "Cannot read %s: %m", path);

        char *line = (char *)text.data;
        if (startswith(line, HEAD_START) && !startswith(line, HEAD_VERSION))
                return error_set(error, -EBADMSG, "%s is of another version; delete it to send everything again",
                                 path);
        if (!startswith(line, PATH_FORMAT(HEAD_FORMAT, state->destination))) {
                log_warning(0, "%s is damaged or is for another destination, so everything is sent again", path);
                return 0;
        }
        for (char *end; (end = strchr(line, '\n')); line = end + 1) {
                *end = '\0';
                if (take_line(state, line) < 0)
                        return error_no_memory(error);
        }
        return 0;
}

static int rewrite(struct upload_state *state)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };
        const char *head = PATH_FORMAT(HEAD_FORMAT, state->destination);

        buffer_append(&text, head, strlen(head));
        U64MAP_FOREACH(slot, &state->entries)
                append_line(&text, u64map_pointer(slot->value));
        state->n_lines = state->entries.count;
        return buffer_status(&text) ?: file_replace(state->path, text.data, text.size, STORE_FILE_MODE);
}

static int append_changes(const struct upload_state *state)
{
        if (state->changes.size == 0)
                return 0;

        _cleanup_close_ int fd = open(state->path, O_WRONLY | O_CLOEXEC);
        off_t end = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
        if (end < 0)
                return -errno;
        return file_pwrite_all(fd, state->changes.data, state->changes.size, (uint64_t)end)
                       ?: fdatasync(fd) < 0 ? -errno
                                            : 0;
}

int upload_state_save(struct upload_state *state, struct error *error)
{
        bool appends = state->appendable && !state->changes.failed &&
                       state->n_lines <= 2 * state->entries.count + SPARE_LINES;

        int r = appends ? append_changes(state) : rewrite(state);
        buffer_done(&state->changes);
        state->appendable = r >= 0;
        return r < 0 ? error_set(error, r, "Cannot write %s: %m", state->path) : 0;
}

void upload_state_done(struct upload_state *state)
{
        u64map_done_free(&state->entries);
        buffer_done(&state->changes);
        free(state->path);
}
