/* TRACING_DATA: the formats of the recorded tracepoints. Every file repeats it, so it holds nothing else. */
#include "table.h"

#include "section.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/mounts.h>
#include <perfrec/quantity.h>
#include <perfrec/u64map.h>

#define TRACEFS_FILE_MAX_BYTES (4 * MIB)

struct tracing {
        struct buffer *section;
        struct error *error;
        char path[PATH_MAX]; /* of tracefs, for messages */
        int fd;
        struct u64map found;        /* tracepoint ids */
        struct strings tracepoints; /* "SYSTEM/NAME" */
        bool points_to_strings;     /* a field holds the address of a string in the kernel */
};

static void tracing_done(struct tracing *tracing)
{
        closep(&tracing->fd);
        u64map_done(&tracing->found);
        strings_done(&tracing->tracepoints);
}

static int tracing_open(struct tracing *tracing, int root_fd)
{
        int r = mounts_find_tracefs(root_fd, tracing->path);
        if (r == -ENOENT)
                return error_set(tracing->error, r,
                                 "tracefs is not mounted (mount -t tracefs tracefs /sys/kernel/tracing)");
        if (r < 0)
                return error_set(tracing->error, r, "cannot read the list of mounts: %m");

        tracing->fd = openat(root_fd, tracing->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (tracing->fd < 0)
                return error_set(tracing->error, -errno, "cannot open /%s: %m", tracing->path);
        return 0;
}

static bool is_tracepoint(const struct file_event *event)
{
        return event->attr.type == PERF_TYPE_TRACEPOINT;
}

static bool tracing_lacks(const struct tracing *tracing, const struct file_event *event)
{
        return is_tracepoint(event) && !u64map_get(&tracing->found, event->attr.config);
}

/* Takes "SYSTEM/NAME" if its id is that of one of these events. */
static int tracing_offer(struct tracing *tracing, const char *tracepoint, const struct file_event *events,
                         size_t n_events)
{
        int64_t id;

        if (file_read_i64(tracing->fd, PATH_FORMAT("events/%s/id", tracepoint), &id) < 0)
                return 0;

        for (size_t i = 0; i < n_events; i++)
                if (events[i].attr.config == (uint64_t)id && tracing_lacks(tracing, &events[i])) {
                        int r = strings_add(&tracing->tracepoints, tracepoint);
                        return r < 0 ? r : u64map_put(&tracing->found, (uint64_t)id, 1);
                }
        return 0;
}

/* An event is mostly called "SYSTEM:NAME", perhaps with terms or modifiers after it. */
static int tracing_find_by_name(struct tracing *tracing, const struct file_event *event)
{
        const char *system = event->name, *colon = strchr(system, ':');

        if (!colon)
                return 0;
        return tracing_offer(
                tracing,
                PATH_FORMAT("%.*s/%.*s", (int)(colon - system), system, (int)strcspn(colon + 1, ":/"), colon + 1),
                event, 1);
}

/* Reads thousands of files, and so is only for events that were given another name. */
static int tracing_find_by_id(struct tracing *tracing, const struct file_events *events)
{
        _cleanup_(strings_done) struct strings systems = { 0 };

        int r = folder_list(tracing->fd, "events", &systems);
        if (r < 0)
                return r;

        ARRAY_FOREACH(system, &systems) {
                _cleanup_(strings_done) struct strings names = { 0 };

                if (folder_list(tracing->fd, PATH_FORMAT("events/%s", *system), &names) < 0)
                        continue;
                ARRAY_FOREACH(name, &names) {
                        r = tracing_offer(tracing, PATH_FORMAT("%s/%s", *system, *name), events->items,
                                          events->count);
                        if (r < 0)
                                return r;
                }
        }
        return 0;
}

static int tracing_find(struct tracing *tracing, const struct file_events *events)
{
        ARRAY_FOREACH(event, events) {
                int r = tracing_lacks(tracing, event) ? tracing_find_by_name(tracing, event) : 0;
                if (r >= 0 && tracing_lacks(tracing, event))
                        r = tracing_find_by_id(tracing, events);
                if (r < 0)
                        return error_set(tracing->error, r, "cannot search /%s/events: %m", tracing->path);
                if (tracing_lacks(tracing, event))
                        return error_set(tracing->error, -ENOENT,
                                         "/%s/events has no tracepoint with the id %" PRIu64 " of event %s",
                                         tracing->path, (uint64_t)event->attr.config, event->name);
        }
        strings_sort(&tracing->tracepoints);
        return 0;
}

/* Appends a file after its length. */
static int tracing_append_file(struct tracing *tracing, const char *path)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        int r = file_read(tracing->fd, path, TRACEFS_FILE_MAX_BYTES, &text);
        if (r < 0)
                return error_set(tracing->error, r, "cannot read /%s/%s: %m", tracing->path, path);

        if (strstr((const char *)text.data, "field:const char *") ||
            strstr((const char *)text.data, "field:char *"))
                tracing->points_to_strings = true;
        buffer_append_u64(tracing->section, text.size);
        buffer_append(tracing->section, text.data, text.size);
        return 0;
}

static int tracing_append_headers(struct tracing *tracing)
{
        static const char *const headers[] = { "header_page", "header_event" };

        buffer_append_string(tracing->section, "\x17\x08\x44tracing0.6");
        buffer_append(tracing->section, (uint8_t[]){ __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__, sizeof(long) }, 2);
        buffer_append_u32(tracing->section, (uint32_t)getpagesize());

        for (size_t i = 0; i < ELEMENTSOF(headers); i++) {
                buffer_append_string(tracing->section, headers[i]);
                int r = tracing_append_file(tracing, PATH_FORMAT("events/%s", headers[i]));
                if (r < 0)
                        return r;
        }
        return 0;
}

/* The count and the formats of a system's tracepoints. The prefix is "SYSTEM/". */
static int tracing_append_formats(struct tracing *tracing, const char *prefix)
{
        struct section_list formats = section_list_begin(tracing->section);

        ARRAY_FOREACH(tracepoint, &tracing->tracepoints) {
                if (!startswith(*tracepoint, prefix))
                        continue;

                int r = tracing_append_file(tracing, PATH_FORMAT("events/%s/format", *tracepoint));
                if (r < 0)
                        return r;
                section_list_count(&formats);
        }
        return 0;
}

/* The tracer's own events come first, without a name. */
static int tracing_append_systems(struct tracing *tracing)
{
        char prefix[PATH_MAX] = "ftrace/";

        int r = tracing_append_formats(tracing, prefix);
        if (r < 0)
                return r;

        struct section_list systems = section_list_begin(tracing->section);
        ARRAY_FOREACH(tracepoint, &tracing->tracepoints) {
                if (startswith(*tracepoint, prefix) || startswith(*tracepoint, "ftrace/"))
                        continue;

                int length = (int)strcspn(*tracepoint, "/");
                buffer_append_string(tracing->section, PATH_FORMAT("%.*s", length, *tracepoint));
                r = tracing_append_formats(tracing, path_format(prefix, "%.*s/", length, *tracepoint));
                if (r < 0)
                        return r;
                section_list_count(&systems);
        }
        return 0;
}

/* The kernel's constant strings by address. Without them a reader prints the address, so they are optional. */
static void tracing_append_strings(struct tracing *tracing)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        if (tracing->points_to_strings &&
            file_read(tracing->fd, "printk_formats", TRACEFS_FILE_MAX_BYTES, &text) < 0)
                buffer_clear(&text);
        buffer_append_u32(tracing->section, (uint32_t)text.size);
        buffer_append(tracing->section, text.data, text.size);
}

int feature_build_tracing_data(const struct feature_build *build)
{
        _cleanup_(tracing_done) struct tracing tracing = { .section = build->section,
                                                           .error = build->error,
                                                           .fd = -1 };
        bool needed = false;

        ARRAY_FOREACH(event, build->input->events)
                needed |= is_tracepoint(event);
        if (!needed)
                return 0;

        int r = tracing_open(&tracing, build->input->root_fd);
        if (r >= 0)
                r = tracing_find(&tracing, build->input->events);
        if (r >= 0)
                r = tracing_append_headers(&tracing);
        if (r >= 0)
                r = tracing_append_systems(&tracing);
        if (r < 0)
                return r;

        buffer_append_u32(build->section, 0); /* no kallsyms */
        tracing_append_strings(&tracing);
        buffer_append_u64(build->section, 0); /* no names of tasks: COMM records have them */
        return 1;
}
