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

/* Where anonymous code has turned out to be a file's text, the piece becomes the file's, or ends at that. */
static void show_moved_text(struct mapping *piece, uint64_t address)
{
        const struct mapping *text = &piece->binary->moved->text;

        if (binary_state(piece->binary) == BINARY_PENDING || !text->binary)
                return;

        uint64_t start = MAX(piece->start, address >= text->end     ? text->end
                                           : address >= text->start ? text->start
                                                                    : 0);
        piece->file_offset += start - piece->start;
        piece->start = start;
        if (address < text->start) {
                piece->end = MIN(piece->end, text->start);
        } else if (address < text->end) {
                piece->end = MIN(piece->end, text->end);
                piece->file_offset = text->file_offset + (start - text->start);
                piece->flags = MAP_PRIVATE;
                piece->binary = text->binary;
        }
}

bool space_find(const struct space *space, uint64_t address, struct mapping *ret)
{
        const struct mapping *found = maps_find(space->maps, address);

        if (found) {
                *ret = *found;
        } else if (space->backfill && (found = maps_find(space->backfill->maps, address))) {
                *ret = *found;
                trim_to_gap(ret, space->maps, address);
        } else
                return false;

        if (ret->binary->moved)
                show_moved_text(ret, address);
        return true;
}

bool space_next(const struct space *space, uint64_t address, struct mapping *ret)
{
        const struct mapping *over = maps_next(space->maps, address);
        const struct mapping *under = space->backfill ? maps_next(space->backfill->maps, address) : NULL;

        if (under && (!over || MAX(address, under->start) < over->start))
                return space_find(space, MAX(address, under->start), ret);
        if (!over)
                return false;

        *ret = *over;
        if (ret->binary->moved)
                show_moved_text(ret, MAX(address, over->start));
        return true;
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

/* A look at what one sample lacks. It goes on after the first lack, so that all ids are asked for together. */
struct look {
        const struct view *view;
        const struct sample *sample;
        uint64_t now_ns;
        struct id_client client;
        uint64_t until_ns; /* when the last of its waits ends */
};

static inline void wait_until(struct look *look, uint64_t until_ns)
{
        look->until_ns = MAX(look->until_ns, until_ns);
}

static inline void wait_for_snapshot(struct look *look, const struct space *space)
{
        if (space->backfill)
                wait_until(look, space->backfill->deadline_ns);
}

/* A request fails for good, or leaves the binary pending: when its process was gone, which another that shares the
 * binary may not be, or when the file was too new at the sample's time. */
static bool should_ask(const struct binary *binary, uint32_t pid, uint64_t time_ns)
{
        if (binary->asked_ns == 0 || pid != binary->asked_pid)
                return binary->n_requests < ID_REQUESTS_MAX;
        return binary->n_requests == 0 && time_ns > binary->asked_sample_ns + ID_RETRY_NS;
}

__attribute__((noinline)) static void look_at_pending(struct look *look, const struct mapping *mapping)
{
        struct binary *binary = mapping->binary;
        uint64_t time_ns = look->sample ? look->sample->time_ns : binary->seen_ns;

        /* The answer takes a look at the process's memory, which only a sample justifies. */
        if (binary->moved && !look->sample)
                return;
        if (look->client.request && should_ask(binary, look->view->pid, time_ns)) {
                if (binary->n_requests == 0)
                        binary->asked_ns = look->now_ns;
                binary->asked_pid = look->view->pid;
                binary->asked_sample_ns = time_ns;
                look->client.request(look->client.context, look->view, mapping, time_ns);
        }
        if (binary->n_requests > 0)
                wait_until(look, binary->asked_ns + BUILD_ID_WAIT_NS);
}

static inline void look_at_mapping(struct look *look, const struct mapping *mapping)
{
        if (binary_state(mapping->binary) == BINARY_PENDING)
                look_at_pending(look, mapping);
}

static void look_at_process(struct look *look)
{
        const struct space *space = &look->view->user;

        wait_for_snapshot(look, space);
        if (maps_are_settled(space->maps) && (!space->backfill || maps_are_settled(space->backfill->maps)))
                return;
        for (struct mapping piece = { 0 }; space_next(space, piece.end, &piece);)
                look_at_mapping(look, &piece);
}

/* The space is NULL for code that is not ours to describe, such as a guest's. The piece is the last one found. */
static inline void look_at_address(struct look *look, const struct space *space, uint64_t address,
                                   struct mapping *piece)
{
        /* The kernel's code comes with its ids. */
        if (!space || (address >= piece->start && address < piece->end) ||
            (space == &look->view->kernel && !space->backfill))
                return;
        if (space_find(space, address, piece))
                look_at_mapping(look, piece);
        else
                wait_for_snapshot(look, space);
}

/* A branch does not say in which space its ends lie. */
static void look_at_branch_end(struct look *look, uint64_t address)
{
        const struct view *view = look->view;
        struct mapping piece;

        if (space_find(&view->user, address, &piece) || space_find(&view->kernel, address, &piece)) {
                look_at_mapping(look, &piece);
        } else {
                wait_for_snapshot(look, &view->user);
                wait_for_snapshot(look, &view->kernel);
        }
}

static void look_at_code(struct look *look)
{
        const struct view *view = look->view;
        const struct sample *sample = look->sample;
        const struct space *space = record_in_kernel(sample->record) ? &view->kernel : &view->user;
        struct mapping piece = { 0 };

        look_at_address(look, space, sample->ip, &piece);
        for (uint32_t i = 0; i < sample->n_frames; i++) {
                uint64_t frame = sample->frames[i];

                if (frame < PERF_CONTEXT_MAX)
                        look_at_address(look, space, frame, &piece);
                else
                        space = frame == PERF_CONTEXT_KERNEL ? &view->kernel
                                : frame == PERF_CONTEXT_USER ? &view->user
                                                             : NULL;
        }
        for (uint32_t i = 0; i < sample->n_branches; i++) {
                look_at_branch_end(look, sample->branches[i].from);
                look_at_branch_end(look, sample->branches[i].to);
        }
}

uint64_t view_pending_until_ns(const struct view *view, const struct sample *sample, uint64_t now_ns,
                               struct id_client client)
{
        struct look look = { view, sample, now_ns, client, 0 };

        if (!view->name[0] || !view->leader_name[0])
                wait_for_snapshot(&look, &view->user);
        for (const struct cgroup *cgroup = view->cgroup; cgroup && !cgroup->path; cgroup = cgroup->fallback)
                if (cgroup->asked_ns != 0)
                        wait_until(&look, cgroup->asked_ns + SNAPSHOT_WAIT_NS);
        /* Unwinding a copied stack may lead anywhere. */
        if (!sample || sample->user_stack_bytes > 0)
                look_at_process(&look);
        if (sample)
                look_at_code(&look);
        return look.until_ns;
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
