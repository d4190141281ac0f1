#include "cgroups.h"
#include "space.h"

/* Cuts the piece down to the gap in the maps that holds the address. */
static void trim_to_gap(struct mapping *piece, const struct maps *maps, uint64_t address)
{
        uint64_t start = piece->start;

        while (maps) {
                if (address < maps->mapping.start) {
                        piece->end = MIN(piece->end, maps->mapping.start);
                        maps = maps->lower;
                } else {
                        start = MAX(start, maps->mapping.end);
                        maps = maps->higher;
                }
        }
        piece->file_offset += start - piece->start;
        piece->start = start;
}

bool space_find(const struct space *space, uint64_t address, struct mapping *ret)
{
        const struct mapping *found = maps_find(space->maps, address);
        if (found) {
                *ret = *found;
                return true;
        }

        found = space->backfill ? maps_find(space->backfill->maps, address) : NULL;
        if (!found)
                return false;

        *ret = *found;
        trim_to_gap(ret, space->maps, address);
        return true;
}

bool space_next(const struct space *space, uint64_t address, struct mapping *ret)
{
        const struct mapping *over = maps_next(space->maps, address);
        const struct mapping *under = space->backfill ? maps_next(space->backfill->maps, address) : NULL;

        if (under && (!over || MAX(address, under->start) < over->start))
                return space_find(space, MAX(address, under->start), ret);
        if (over)
                *ret = *over;
        return over;
}

const char *view_name(const struct view *view)
{
        if (view->name[0] || !view->user.backfill)
                return view->name;

        const char *name = u64map_get_pointer(&view->user.backfill->names, view->thread_serial);
        return name ? name : "";
}

const char *view_leader_name(const struct view *view)
{
        return view->leader_name[0] || !view->user.backfill ? view->leader_name : view->user.backfill->leader_name;
}

uint32_t view_parent_pid(const struct view *view)
{
        return view->parent_pid != 0 || !view->user.backfill ? view->parent_pid : view->user.backfill->parent_pid;
}

static bool is_within(uint64_t now_ns, uint64_t since_ns, uint64_t wait_ns)
{
        return saturating_sub(now_ns, since_ns) < wait_ns;
}

static bool awaits_snapshot(const struct space *space, uint64_t now_ns)
{
        return space->backfill && now_ns < space->backfill->deadline_ns;
}

static bool awaits_id(const struct binary *binary, uint64_t now_ns)
{
        return binary_state(binary) == BINARY_PENDING && is_within(now_ns, binary->asked_ns, BUILD_ID_WAIT_NS);
}

static inline bool may_be_pending(const struct space *space, uint64_t now_ns)
{
        return is_within(now_ns, space->newest_ns, BUILD_ID_WAIT_NS) || awaits_snapshot(space, now_ns) ||
               (space->backfill && is_within(now_ns, space->backfill->newest_ns, BUILD_ID_WAIT_NS));
}

static bool space_is_pending(const struct space *space, uint64_t now_ns)
{
        if (!may_be_pending(space, now_ns))
                return false;
        if (awaits_snapshot(space, now_ns))
                return true;

        for (struct mapping piece = { 0 }; space_next(space, piece.end, &piece);)
                if (awaits_id(piece.binary, now_ns))
                        return true;
        return false;
}

/* The space is NULL for code that is not ours to describe, such as a guest's. */
static bool address_is_pending(const struct space *space, uint64_t address, uint64_t now_ns)
{
        struct mapping piece;

        if (!space || !may_be_pending(space, now_ns))
                return false;
        return space_find(space, address, &piece) ? awaits_id(piece.binary, now_ns)
                                                  : awaits_snapshot(space, now_ns);
}

/* A branch does not say in which space its ends lie. */
static bool branch_end_is_pending(const struct view *view, uint64_t address, uint64_t now_ns)
{
        struct mapping piece;

        if (space_find(&view->user, address, &piece) || space_find(&view->kernel, address, &piece))
                return awaits_id(piece.binary, now_ns);
        return awaits_snapshot(&view->user, now_ns) || awaits_snapshot(&view->kernel, now_ns);
}

static bool code_is_pending(const struct view *view, const struct sample *sample, uint64_t now_ns)
{
        const struct space *space = record_in_kernel(sample->record) ? &view->kernel : &view->user;

        if (address_is_pending(space, sample->ip, now_ns))
                return true;

        for (uint32_t i = 0; i < sample->n_frames; i++) {
                uint64_t frame = sample->frames[i];

                if (frame == PERF_CONTEXT_KERNEL)
                        space = &view->kernel;
                else if (frame == PERF_CONTEXT_USER)
                        space = &view->user;
                else if (frame >= PERF_CONTEXT_MAX)
                        space = NULL;
                else if (address_is_pending(space, frame, now_ns))
                        return true;
        }

        for (uint32_t i = 0; i < sample->n_branches; i++)
                if (branch_end_is_pending(view, sample->branches[i].from, now_ns) ||
                    branch_end_is_pending(view, sample->branches[i].to, now_ns))
                        return true;
        return false;
}

bool view_is_pending(const struct view *view, const struct sample *sample, uint64_t now_ns)
{
        for (const struct cgroup *cgroup = view->cgroup; cgroup && !cgroup->path; cgroup = cgroup->fallback)
                if (cgroup->asked_ns != 0 && is_within(now_ns, cgroup->asked_ns, SNAPSHOT_WAIT_NS))
                        return true;
        if (!may_be_pending(&view->user, now_ns) && !may_be_pending(&view->kernel, now_ns))
                return false;

        if (awaits_snapshot(&view->user, now_ns) && (!view->name[0] || !view->leader_name[0]))
                return true;
        if ((!sample || sample->user_stack_bytes > 0) && space_is_pending(&view->user, now_ns))
                return true;
        return sample && code_is_pending(view, sample, now_ns);
}

static void space_hold(struct space *space)
{
        maps_ref(space->maps);
        if (space->backfill)
                space->backfill->references++;
}

static void space_release(struct space *space)
{
        maps_unref(TAKE_PTR(space->maps));
        backfill_unref(TAKE_PTR(space->backfill));
}

void view_hold(struct view *view)
{
        space_hold(&view->user);
        space_hold(&view->kernel);
        cgroup_ref(view->cgroup);
}

void view_release(struct view *view)
{
        space_release(&view->user);
        space_release(&view->kernel);
        cgroup_unref(TAKE_PTR(view->cgroup));
}
