/* What a task was, and what it had mapped, at one instant. Later changes to the task table leave a held view alone.
 */
#pragma once

#include <perfrec/mapping.h>
#include <perfrec/record.h>

/* The part of a process that predates our side-band records. A snapshot fills it in, once, for every view. */
struct backfill;

struct space {
        struct maps *maps;
        struct backfill *backfill; /* NULL if the maps are all there is to know */
};

struct cgroup {
        uint32_t references;
        uint64_t id;
        char *path;        /* NULL until it is known */
        uint64_t asked_ns; /* when it was found to be missing; 0 if no answer is due */
        /* Where cgroups are read from /proc: what holds for as long as there is no path. May be NULL. */
        struct cgroup *fallback;
        uint32_t depth;    /* how many fallbacks follow */
        bool is_inherited; /* the fallback is the parent process's */
};

/* A CPU runs one thread for a while, so its last view is worth keeping. CPUs this far apart share a place. */
#define VIEW_SLOTS 64U

struct view {
        uint32_t pid, tid, parent_pid;
        /* Never 0 and never reused by a table. The image changes with a fork, an exec, or the loss of what we knew
         * of the process; the thread also when its tid is reused. */
        uint64_t image_serial, thread_serial;
        uint64_t image_start_ns;                        /* 0 if unknown */
        char name[COMM_BYTES], leader_name[COMM_BYTES]; /* empty if unknown, or known only to the backfill */
        struct space user, kernel;
        struct cgroup *cgroup; /* may be NULL */
        uint64_t serial;       /* views that share one are equal, and lack nothing that /proc could add; or 0 */
};

/* The disjoint piece that holds the address; false if none is known. Where maps and backfill overlap, the maps win.
 */
bool space_find(const struct space *space, uint64_t address, struct mapping *ret);
/* The first piece that ends above the address. */
bool space_next(const struct space *space, uint64_t address, struct mapping *ret);

/* These look into the backfill too. An unknown name is empty, and an unknown parent 0. */
const char *view_name(const struct view *view);
const char *view_leader_name(const struct view *view);
uint32_t view_parent_pid(const struct view *view);

/* The same for the cgroup, with its fallbacks. May be NULL. */
const struct cgroup *cgroup_follow_fallbacks(const struct cgroup *cgroup);
static inline const struct cgroup *view_cgroup(const struct view *view)
{
        return view->cgroup && view->cgroup->fallback ? cgroup_follow_fallbacks(view->cgroup) : view->cgroup;
}

/* How a view asks for the build-id of a pending binary, as it was at this time. The client either settles the
 * binary at once, or counts the request in it until there is an answer. */
struct id_client {
        void (*request)(void *context, const struct view *view, const struct mapping *mapping, uint64_t time_ns);
        void *context;
};

/* Asks for the build-ids that the sample needs. Returns until when it is worth waiting for those, or for a name, a
 * mapping or a cgroup path. That may be past, and is 0 if no answer is due. Without a sample, the question is about
 * the whole process. */
uint64_t view_pending_until_ns(const struct view *view, const struct sample *sample, uint64_t now_ns,
                               struct id_client client);

/* Whether that would be 0. False also where it takes a closer look to tell. */
static inline bool view_lacks_nothing(const struct view *view, const struct sample *sample)
{
        if (view->serial == 0 || !sample_has_one_address(sample))
                return false;

        const struct mapping *piece = maps_find(view->user.maps, sample->ip);
        return !piece || binary_state(piece->binary) != BINARY_PENDING;
}

/* Makes a borrowed view outlast the table's next change, until it is released. */
void view_hold(struct view *view);
void view_release(struct view *view);
