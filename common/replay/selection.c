#include <fnmatch.h>
#include <perfrec/selection.h>
#include <perfrec/text.h>
#include <perfrec/workload.h>

void selection_done(struct selection *selection)
{
        strings_done(&selection->cgroups);
        strings_done(&selection->units);
        strings_done(&selection->names);
        array_done(&selection->pids);
        strings_done(&selection->events);
        strings_done(&selection->focus);
        strings_done(&selection->ignore);
        strings_done(&selection->hosts);
        strings_done(&selection->labels);
}

bool selection_filters_tasks(const struct selection *selection)
{
        return selection->cgroups.count + selection->units.count + selection->names.count + selection->pids.count >
               0;
}

/* Names hold brackets, and those of units hold backslashes. */
bool patterns_match(const struct strings *patterns, const char *text)
{
        ARRAY_FOREACH(pattern, patterns)
                if (streq(*pattern, text) || fnmatch(*pattern, text, FNM_NOESCAPE) == 0)
                        return true;
        return false;
}

char *event_name_on_any_core(const char *name, char ret[static EVENT_NAME_BYTES])
{
        const char *open = strchr(name, '/'), *close = strrchr(name, '/');

        if (!startswith(name, "cpu_") && !startswith(name, "armv") && !startswith(name, "apple_"))
                return NULL;
        /* A raw number means something else on each kind. */
        if (open == close || strchr(name, '='))
                return NULL;
        snprintf(ret, EVENT_NAME_BYTES, "%.*s%s%s", (int)(close - open - 1), open + 1, close[1] ? ":" : "",
                 close + 1);
        return ret;
}

static bool has_event(const struct strings *events, const char *name)
{
        ARRAY_FOREACH(wanted, events) {
                const char *rest = startswith(name, *wanted);

                if (rest && (*rest == ':' || *rest == '/'))
                        return true;
        }
        return patterns_match(events, name);
}

bool selection_has_event(const struct selection *selection, const char *name)
{
        char general[EVENT_NAME_BYTES];

        return selection->events.count == 0 || has_event(&selection->events, name) ||
               (event_name_on_any_core(name, general) && has_event(&selection->events, general));
}

static bool is_below_any(const struct strings *cgroups, const char *path)
{
        ARRAY_FOREACH(cgroup, cgroups)
                if (path_startswith(path, *cgroup))
                        return true;
        return false;
}

static bool is_in_any_unit(const struct strings *units, const char *path)
{
        char part[NAME_MAX + 1];

        while (*(path += strspn(path, "/"))) {
                size_t length = strcspn(path, "/");

                text_copy(part, MIN(length + 1, sizeof(part)), path);
                /* systemd puts an underscore before a name that could be taken for a controller's file. */
                if ((cgroup_name_is_unit(part) || endswith(part, ".slice")) &&
                    patterns_match(units, part + (part[0] == '_')))
                        return true;
                path += length;
        }
        return false;
}

bool selection_has_cgroup(const struct selection *selection, const char *path)
{
        return (selection->cgroups.count == 0 || (path && is_below_any(&selection->cgroups, path))) &&
               (selection->units.count == 0 || (path && is_in_any_unit(&selection->units, path)));
}

static bool has_name(const struct strings *names, const char *name)
{
        /* The kernel cuts a long name short. */
        if (strlen(name) == COMM_BYTES - 1)
                ARRAY_FOREACH(wanted, names)
                        if (startswith(*wanted, name))
                                return true;
        return patterns_match(names, name);
}

static bool has_pid(const struct selection *selection, const struct view *view)
{
        ARRAY_FOREACH(pid, &selection->pids)
                if (*pid == view->pid || *pid == view->tid)
                        return true;
        return selection->pids.count == 0;
}

bool selection_has_task(const struct selection *selection, const struct view *view)
{
        return has_pid(selection, view) &&
               (selection->names.count == 0 || has_name(&selection->names, view_name(view)) ||
                has_name(&selection->names, view_leader_name(view)));
}
