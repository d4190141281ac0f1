#include "input.h"
#include "search.h"

#include <perfrec/file.h>
#include <perfrec/store.h>

#define OTHERS_MAX 1024U

void inputs_note_covered(struct inputs *inputs, uint64_t wall_ns)
{
        inputs->oldest_wall_ns = MIN(inputs->oldest_wall_ns ?: wall_ns, wall_ns);
        inputs->newest_wall_ns = MAX(inputs->newest_wall_ns, wall_ns);
}

void inputs_note_other(struct strings *others, const char *name)
{
        if (name && *name && others->count < OTHERS_MAX && !strings_contain(others, name))
                (void)strings_add(others, name);
}

static bool check_origin(struct inputs *inputs, const struct selection *selection, const struct input *input)
{
        const char *recording = strings_value(&input->facts, FACT_RECORDING);
        const char *machine_id = strings_value(&input->facts, FACT_MACHINE_ID);
        bool has_labels = true;

        if (selection->hosts.count > 0 && !patterns_match(&selection->hosts, input->host) &&
            !(machine_id && strings_contain(&selection->hosts, machine_id))) {
                inputs_note_other(&inputs->other_hosts, input->host);
                return false;
        }
        if (selection->recording && recording && !streq(recording, selection->recording)) {
                inputs_note_other(&inputs->other_recordings, recording);
                return false;
        }
        inputs->has_wanted_host = true;
        ARRAY_FOREACH(label, &selection->labels)
                has_labels &= strings_contain(&input->facts, PATH_FORMAT(FACT_LABEL "%s", *label));
        ARRAY_FOREACH(fact, &input->facts)
                if (!has_labels)
                        inputs_note_other(&inputs->other_labels, startswith(*fact, FACT_LABEL));
        inputs->has_wanted_labels |= has_labels;
        return has_labels;
}

int inputs_append_part(struct inputs *inputs, struct input *head, int fd, const struct selection *selection,
                       bool must_hold, uint32_t n_steps, struct error *error)
{
        _cleanup_(input_done) struct input input = *head;
        const char *path = input.path;
        struct stat status;

        *head = (struct input){ .fd = -1 };
        if (!check_origin(inputs, selection, &input))
                return 0;

        input_take_part(&input, n_steps);
        bool has_more = input.part.until_ns > 0;
        if (input.clock.wall_ns == 0 && (selection->since_wall_ns > 0 || selection->until_wall_ns > 0))
                return error_set(error, -ENODATA,
                                 "%s: has no wall clock to select a time by; perf record stores one with -k", path);
        if (input.clock.wall_ns > 0 && input.start_ns > 0) {
                inputs_note_covered(inputs, clock_pair_to_wall(input.clock, input.start_ns));
                if (input.end_ns != TIME_NEVER)
                        inputs_note_covered(inputs, clock_pair_to_wall(input.clock, input.end_ns));
                else if (endswith(path, ".open") && fstat(fd, &status) >= 0)
                        inputs->newest_wall_ns = MAX(inputs->newest_wall_ns, timespec_to_ns(status.st_mtim));
        }

        struct time_span overlap = input_overlap(&input, selection);
        if (overlap.since_ns > overlap.until_ns)
                return has_more;
        if (fd >= 0 && (must_hold || inputs->count < HELD_MAX) && (input.fd = fcntl(fd, F_DUPFD_CLOEXEC, 3)) < 0)
                return error_set(error, -errno, "%s: %m", path);
        if (array_append(inputs, input) < 0)
                return error_no_memory(error);
        input = (struct input){ .fd = -1 };
        return has_more;
}

int inputs_append(struct inputs *inputs, int fd, const char *path, const struct selection *selection,
                  bool must_hold, struct error *error)
{
        int r = 1;

        for (uint32_t n_steps = 0; r > 0; n_steps++) {
                _cleanup_(input_done) struct input head = { .path = strdup(path), .fd = -1 };

                if (!head.path)
                        return error_no_memory(error);
                r = input_read_head(&head, fd, error);
                if (r < 0)
                        return error_prefix(error, r, "%s", path);
                r = inputs_append_part(inputs, &head, fd, selection, must_hold, n_steps, error);
        }
        return r;
}

static int compare_inputs(const void *left, const void *right)
{
        const struct input *a = left, *b = right;

        if (a->boot != b->boot)
                return a->boot < b->boot ? -1 : 1;
        if (a->start_ns != b->start_ns)
                return a->start_ns < b->start_ns ? -1 : 1;
        return (a->identity > b->identity) - (a->identity < b->identity);
}

/* A copy of a recording's file is the same file too. */
static bool is_repeat(const struct input *a, const struct input *b)
{
        const char *name = basename(a->path);
        struct store_file file;

        return (a->identity == b->identity && a->part.since_ns == b->part.since_ns) ||
               (a->boot == b->boot && a->start_ns == b->start_ns && store_name_parse(name, &file) >= 0 &&
                file.state == STORE_CLOSED && streq(name, basename(b->path)) &&
                strings_equal(&a->facts, &b->facts));
}

static void put_in_order(struct inputs *inputs)
{
        size_t n_kept = 0;

        array_sort(inputs, compare_inputs);
        ARRAY_FOREACH(input, inputs)
                if (n_kept > 0 && is_repeat(&inputs->items[n_kept - 1], input))
                        input_done(input);
                else
                        inputs->items[n_kept++] = *input;
        inputs->count = n_kept;
}

int inputs_add(struct inputs *inputs, const char *path, const struct selection *selection, struct error *error)
{
        struct stat status;

        _cleanup_close_ int fd = input_open(&(struct input){ .path = (char *)path, .fd = -1 });
        if (fd < 0 || fstat(fd, &status) < 0)
                return error_set(error, fd < 0 ? fd : -errno, "%s: %m", path);

        int r = S_ISDIR(status.st_mode) ? inputs_search_folder(inputs, path, selection, error)
                                        : inputs_append(inputs, fd, path, selection, false, error);
        put_in_order(inputs);
        return r;
}

int inputs_add_fd(struct inputs *inputs, int fd, const char *name, const struct selection *selection,
                  struct error *error)
{
        int r = inputs_append(inputs, fd, name, selection, true, error);

        put_in_order(inputs);
        return r;
}

void inputs_done(struct inputs *inputs)
{
        ARRAY_FOREACH(input, inputs)
                input_done(input);
        strings_done(&inputs->problems);
        strings_done(&inputs->other_hosts);
        strings_done(&inputs->other_labels);
        strings_done(&inputs->other_recordings);
        array_done(inputs);
}

size_t inputs_count_boot(const struct inputs *inputs, size_t first)
{
        size_t end = first;

        while (end < inputs->count && inputs->items[end].boot == inputs->items[first].boot)
                end++;
        return end - first;
}
