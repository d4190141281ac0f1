/* Folded stacks: on each line the frames from the root, joined by ';', then a space and a count. */
#include "flame/flame.h"

#include <perfrec/text.h>

#define LINE_MAX_BYTES (1U << 20)

static int frame_of(struct flame *flame, char *name)
{
        static const struct {
                const char *suffix;
                enum flame_kind kind;
        } marks[] = { { "_[k]", FLAME_KERNEL }, { "_[j]", FLAME_JIT }, { "_[i]", FLAME_INLINED } };

        for (size_t i = 0; i < ELEMENTSOF(marks); i++) {
                const char *mark = endswith(name, marks[i].suffix);
                if (mark) {
                        name[mark - name] = '\0';
                        return flame_frame(flame, name, "", marks[i].kind);
                }
        }
        for (enum profile_state state = STATE_BLOCKED; state < STATE_COUNT; state++)
                if (streq(name, profile_state_frame(state)))
                        return flame_state_frame(flame, state);

        bool unknown = !*name || (*name == '[' && endswith(name, "]"));
        return flame_frame(flame, *name ? name : PROFILE_UNKNOWN, "", unknown ? FLAME_UNKNOWN : FLAME_USER);
}

static int take_line(struct flame *flame, char *line, enum flame_side side, struct error *error)
{
        /* Files that were joined have a byte order mark in the middle. */
        line = text_strip(startswith(line, "\xef\xbb\xbf") ? line + 3 : line);
        if (!*line)
                return 0;

        char *count = line + strlen(line);
        while (count > line && !strchr(" \t", count[-1]))
                count--;
        if (count == line || count[strspn(count, "0123456789")])
                return *line == '#'
                               ? 0
                               : error_set(error, -EBADMSG, "Expected a stack, a space and a whole number: %.80s",
                                           TEXT_ESCAPED(line));
        count[-1] = '\0';

        int node = FLAME_ROOT;
        for (char *rest = text_strip(line); rest && node >= 0;)
                node = flame_child(flame, node, frame_of(flame, strsep(&rest, ";")));
        int r = flame_add(flame, node, side, 0, strtoull(count, NULL, 10));
        if (r == -EOVERFLOW)
                return error_set(error, r, "The counts add up to more than 2^53");
        if (r == -E2BIG)
                return error_set(error, r, "There are more than %u frames", FLAME_NODES_MAX);
        return r < 0 ? error_no_memory(error) : 0;
}

/* Returns 0 after the last line. */
static int read_line(FILE *file, char *line, struct error *error)
{
        size_t n = 0;
        int c;

        while ((c = getc_unlocked(file)) != EOF && c != '\n') {
                if (c == '\0')
                        return error_set(error, -EBADMSG,
                                         "A NUL byte: this is binary or UTF-16, and not UTF-8 text");
                if (n == LINE_MAX_BYTES)
                        return error_set(error, -EBADMSG, "The line is longer than 1 MiB");
                line[n++] = (char)c;
        }
        line[n] = '\0';
        return ferror(file) ? error_set(error, -errno, "Cannot read: %m") : c != EOF || n > 0;
}

int flame_read_folded(struct flame *flame, const char *path, enum flame_side side, struct error *error)
{
        bool is_stdin = streq(path, "-");
        _cleanup_free_ char *line = malloc(LINE_MAX_BYTES + 1);
        _cleanup_(fclosep) FILE *opened = is_stdin ? NULL : fopen(path, "re");

        if (!line || (!is_stdin && !opened))
                return error_set(error, -errno, "Cannot open %s: %m", path);
        for (size_t number = 1;; number++) {
                int r = read_line(opened ?: stdin, line, error);
                if (r == 0)
                        return 0;
                if (r > 0)
                        r = take_line(flame, line, side, error);
                if (r < 0)
                        return error_prefix(error, r, "%s:%zu", is_stdin ? "standard input" : path, number);
        }
}
