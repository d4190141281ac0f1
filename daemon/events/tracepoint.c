#include "events/tracepoint.h"

#include "events/syntax.h"

#include <fnmatch.h>
#include <perfrec/file.h>
#include <perfrec/mounts.h>
#include <perfrec/text.h>

/* Control files such as "enable" lie among the folders, and some of ftrace's own events have no id. */
static bool is_absent(int code)
{
        return code == -ENOENT || code == -ENOTDIR;
}

/* The names that may match. A plain name spares us the listing. */
static int list_candidates(int events_fd, const char *folder, const char *pattern, struct strings *names)
{
        if (!strpbrk(pattern, "*?["))
                return strings_add(names, pattern);

        int r = folder_list(events_fd, folder, names);
        return is_absent(r) ? 0 : r;
}

static int find_in_system(int events_fd, const char *system, const char *pattern, struct tracepoints *found)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        int r = list_candidates(events_fd, system, pattern, &names);
        if (r < 0)
                return r;

        ARRAY_FOREACH(name, &names) {
                int64_t id;

                if (fnmatch(pattern, *name, 0) != 0)
                        continue;
                r = file_read_i64(events_fd, PATH_FORMAT("%s/%s/id", system, *name), &id);
                if (is_absent(r))
                        continue;
                if (r < 0)
                        return r == -EINVAL ? -EBADMSG : r;

                struct tracepoint *tracepoint = array_push(found);
                if (!tracepoint)
                        return -ENOMEM;
                snprintf(tracepoint->name, sizeof(tracepoint->name), "%s:%s", system, *name);
                tracepoint->id = (uint64_t)id;
        }
        return 0;
}

static int find_in_systems(int events_fd, const char *system_pattern, const char *pattern,
                           struct tracepoints *found)
{
        _cleanup_(strings_done) struct strings systems = { 0 };

        int r = list_candidates(events_fd, ".", system_pattern, &systems);
        ARRAY_FOREACH(system, &systems)
                if (r >= 0 && fnmatch(system_pattern, *system, 0) == 0)
                        r = find_in_system(events_fd, *system, pattern, found);
        return r;
}

static int error_unknown_tracepoint(int events_fd, const char *system, const char *name, struct error *error)
{
        _cleanup_(tracepoints_done) struct tracepoints all = { 0 };
        struct suggestion suggestion = { .word = PATH_FORMAT("%s:%s", system, name) };

        /* Whatever was read before a failure is good enough for a hint. */
        (void)find_in_systems(events_fd, "*", "*", &all);
        ARRAY_FOREACH(tracepoint, &all) {
                int system_length = (int)strcspn(tracepoint->name, ":");
                suggestion_offer(&suggestion, streq(name, "*")
                                                      ? PATH_FORMAT("%.*s:*", system_length, tracepoint->name)
                                                      : tracepoint->name);
        }
        return error_unknown(error, "tracepoint", &suggestion);
}

static int error_unreadable(struct error *error, int code, const char *tracefs)
{
        if (code == -EACCES || code == -EPERM)
                return error_set(error, code,
                                 "cannot read /%s/events: %m; grant CAP_DAC_READ_SEARCH, or mount tracefs with a "
                                 "gid= and mode= that admit this user",
                                 tracefs);
        return error_set(error, code, "cannot read /%s/events: %m", tracefs);
}

int tracepoints_find(int root_fd, const char *system, const char *name, struct tracepoints *found,
                     struct error *error)
{
        char tracefs[PATH_MAX];

        int r = mounts_find_tracefs(root_fd, tracefs);
        if (r == -ENOENT)
                return error_set(error, r,
                                 "tracefs is not mounted; run: mount -t tracefs tracefs /sys/kernel/tracing");
        if (r < 0)
                return error_set(error, r, "cannot look for tracefs in /proc/self/mounts: %m");

        _cleanup_close_ int events_fd =
                openat(root_fd, PATH_FORMAT("%s/events", tracefs), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (events_fd < 0)
                return error_unreadable(error, -errno, tracefs);

        r = find_in_systems(events_fd, system, name, found);
        if (r < 0)
                return error_unreadable(error, r, tracefs);
        return found->count > 0 ? 0 : error_unknown_tracepoint(events_fd, system, name, error);
}

void tracepoints_done(struct tracepoints *tracepoints)
{
        array_done(tracepoints);
}
