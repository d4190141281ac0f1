/* After a loss of side-band records, any process may have changed unseen. What the table knew of it is kept, but
 * views get it only once a later snapshot shows it again: what was so before a sample and after it was so at the
 * sample.
 *
 * That fails only for something that changed and changed back. An exec cannot, since it moves the vdso. Addresses
 * and names that have been seen to change are never confirmed. */
#include "processes.h"

/* The name of a thread that has had so many others is not confirmed. Many threads name themselves once. */
#define RENAMES_MAX 2U

/* Devices and paths are not compared: records and /proc spell them differently, as on overlayfs and in a chroot. */
static bool is_same_code(const struct mapping *a, const struct mapping *b)
{
        const struct binary *x = a->binary, *y = b->binary;

        /* A file's moved text stays that only while the rest of the file stays beside it. */
        if (x->moved && binary_state(x) != BINARY_PENDING && x->moved->text.binary)
                return y->moved && y->moved->piece.binary->inode == x->moved->piece.binary->inode;
        if (x->kind != BINARY_FILE || y->kind != BINARY_FILE)
                return x->kind == y->kind;
        if (x->inode != y->inode || a->start - a->file_offset != b->start - b->file_offset)
                return false;
        return binary_state(x) != BINARY_IDENTIFIED || binary_state(y) != BINARY_IDENTIFIED ||
               memcmp(&x->id, &y->id, sizeof(x->id)) == 0;
}

#define OVERLAP_FOREACH(piece, maps, with)                                                                         \
        for (const struct mapping *piece = maps_next(maps, (with)->start); piece && piece->start < (with)->end;    \
             piece = maps_next(maps, piece->end))

static void note_reuse(struct process *process, const struct mapping *mapping)
{
        OVERLAP_FOREACH(known, process->space.now.maps, mapping)
                if (!is_same_code(known, mapping)) {
                        uint64_t start = MAX(known->start, mapping->start);

                        process->reused.start = process->reused.end > 0 ? MIN(process->reused.start, start) : start;
                        process->reused.end = MAX(process->reused.end, MIN(known->end, mapping->end));
                }
}

int doubt_note_mapping(const struct processes *all, struct process *process, const struct mapping *mapping,
                       uint64_t time_ns)
{
        struct doubt *doubt = &process->doubt;

        /* A file's reader meets no loss, and need not pay for one. */
        if (all->client->request)
                note_reuse(process, mapping);
        /* Other code may have been there in between, unseen. */
        for (size_t i = 0; i < ELEMENTSOF(doubt->checks); i++)
                if (doubt->checks[i].unconfirmed)
                        (void)maps_remove(&doubt->checks[i].unconfirmed, mapping->start, mapping->end);
        if (!process_is_doubted(all, process) || time_ns < all->trusted_from_ns)
                return 0;
        if (doubt->recent_from_ns != all->trusted_from_ns)
                live_space_done(&doubt->recent);
        doubt->recent_from_ns = all->trusted_from_ns;
        doubt->mapped_ns = time_ns;
        return live_space_insert(&doubt->recent, mapping);
}

static void check_done(struct check *check)
{
        live_space_done(&check->space);
        maps_unref(check->unconfirmed);
        *check = (struct check){ 0 };
}

void doubt_done(struct doubt *doubt)
{
        for (size_t i = 0; i < ELEMENTSOF(doubt->checks); i++)
                check_done(&doubt->checks[i]);
        live_space_done(&doubt->recent);
}

struct backfill *doubt_view(struct processes *all, struct process *process, uint64_t time_ns)
{
        struct check *checks = process->doubt.checks;

        if (!all->client->request)
                return NULL;
        if (!checks[0].space.now.backfill || checks[0].n_rounds != all->n_rounds) {
                /* While /proc is late for the older check, the newer one takes the views of further rounds. */
                if (!checks[0].space.now.backfill || !checks[1].space.now.backfill) {
                        check_done(&checks[1]);
                        checks[1] = checks[0];
                        checks[0] = (struct check){ .unconfirmed = maps_ref(process->space.now.maps),
                                                    .first_view_ns = time_ns };
                        (void)live_space_open(&checks[0].space);
                } else if (checks[0].space.now.backfill->deadline_ns != 0) {
                        checks[0].space.now.backfill->deadline_ns = time_ns + SNAPSHOT_WAIT_NS;
                }
                checks[0].n_rounds = all->n_rounds;
                processes_ask(all, process, time_ns);
        }
        checks[0].last_view_ns = time_ns;
        return checks[0].space.now.backfill;
}

void processes_ask_for_doubted(struct processes *all)
{
        _cleanup_(u64map_done) struct u64map pids = TAKE_STRUCT(all->doubted_pids);

        all->n_rounds++;
        U64MAP_FOREACH(slot, &pids) {
                const struct process *process = processes_find(all, (uint32_t)slot->key);

                if (process && process_is_doubted(all, process))
                        client_ask(all->client, SNAPSHOT_PROCESS, process->pid);
        }
}

static bool is_same_image(const struct process *process, const struct snapshot *snapshot, const struct maps *shown)
{
        bool has_vdso = false;

        if (snapshot->threads.count == 0 || snapshot->forked_ns > process->seen_ns)
                return false;
        /* A kernel thread. */
        if (!shown && !process->space.now.maps)
                return true;

        MAPS_FOREACH(known, process->space.now.maps)
                if (streq(known->binary->path, VDSO_NAME)) {
                        const struct mapping *found = maps_find(shown, known->start);

                        if (!found || found->start != known->start || !streq(found->binary->path, VDSO_NAME))
                                return false;
                        has_vdso = true;
                }
        return has_vdso && snapshot->randomized;
}

/* Without memory, less is left. */
static void keep_what_is_shown(struct maps **maps, const struct maps *shown)
{
        struct maps *before = maps_ref(*maps);

        MAPS_FOREACH(known, before) {
                uint64_t start = known->start;

                OVERLAP_FOREACH(piece, shown, known)
                        if (is_same_code(known, piece)) {
                                (void)maps_remove(maps, start, piece->start);
                                start = piece->end;
                        }
                (void)maps_remove(maps, start, known->end);
        }
        maps_unref(before);
}

/* Forgets the names that neither the snapshot nor a record since the loss bears out. */
static void keep_names_shown(struct processes *all, struct process *process, const struct snapshot *snapshot)
{
        struct thread *thread;

        ARRAY_FOREACH(shown, &snapshot->threads) {
                thread = processes_find_thread(all, shown->tid);
                if (!thread || thread->process != process || thread->alive_ns > snapshot->begin_ns)
                        continue;
                thread->is_shown = strncmp(thread->name, shown->name, COMM_BYTES - 1) == 0;
                thread->n_renames += !thread->is_shown && thread->name[0];
        }

        process->name[0] = '\0';
        LIST_FOREACH(thread, &process->threads, siblings) {
                if (!TAKE_STRUCT(thread->is_shown) && thread->renamed_ns < all->trusted_from_ns) {
                        memset(thread->name, 0, COMM_BYTES);
                        thread->named_ns = snapshot->end_ns;
                }
                if (thread->tid == process->pid)
                        name_copy(process->name, thread->name);
        }
}

static void confirm(struct process *process, struct check *check)
{
        struct backfill *backfill = check->space.now.backfill;
        const struct thread *thread;

        backfill->parent_pid = process->parent_pid;
        LIST_FOREACH(thread, &process->threads, siblings) {
                if (!thread->name[0] || thread->named_ns > check->first_view_ns || thread->n_renames >= RENAMES_MAX)
                        continue;

                char *name = u64map_ensure(&backfill->names, thread->serial, COMM_BYTES);
                if (name)
                        name_copy(name, thread->name);
                if (thread->tid == process->pid)
                        name_copy(backfill->leader_name, thread->name);
        }
        (void)maps_remove(&check->unconfirmed, process->reused.start, process->reused.end);
        (void)live_space_fill(&check->space, &(struct live_space){ .now.maps = TAKE_PTR(check->unconfirmed) });
}

static void answer_checks(const struct processes *all, struct process *process, const struct snapshot *snapshot,
                          const struct maps *shown, bool same_image)
{
        for (size_t i = 0; i < ELEMENTSOF(process->doubt.checks); i++) {
                struct check *check = &process->doubt.checks[i];

                if (same_image && check->space.now.backfill) {
                        keep_what_is_shown(&check->unconfirmed, shown);
                        /* A record may have been lost between the snapshot and a view. */
                        if (snapshot->begin_ns < MIN(check->last_view_ns, all->trusted_from_ns))
                                continue;
                        confirm(process, check);
                }
                check_done(check);
        }
}

/* A lost fork or exec may have given an id new life. */
static void replace_image(struct processes *all, struct process *process, const struct snapshot *snapshot)
{
        processes_renumber(all, process, 0);
        process_cgroup_done(&process->cgroup);
        process->cgroup.fresh_until_ns = 0;
        process->parent_pid = 0;

        ARRAY_FOREACH(shown, &snapshot->threads) {
                struct thread *thread = processes_find_thread(all, shown->tid);

                if (thread && thread->process == process &&
                    thread->exit_ns < MIN(all->trusted_from_ns, snapshot->begin_ns))
                        processes_revive(all, thread);
                if (shown->tid == process->pid && !(thread && thread->exited))
                        process->leader_exited = false;
        }
}

int doubt_apply_snapshot(struct processes *all, struct process *process, const struct snapshot *snapshot,
                         struct live_space *shown)
{
        struct doubt *doubt = &process->doubt;
        bool same_image = is_same_image(process, snapshot, shown->now.maps);

        if (same_image)
                ARRAY_FOREACH(mapping, &snapshot->mappings)
                        note_reuse(process, mapping);
        keep_names_shown(all, process, snapshot);
        answer_checks(all, process, snapshot, shown->now.maps, same_image);
        if (snapshot->threads.count == 0)
                return 0;

        if (!same_image)
                replace_image(all, process, snapshot);

        /* The process is now as one that has been known since the loss, and awaits its first snapshot. */
        if (doubt->recent_from_ns != all->trusted_from_ns)
                live_space_done(&doubt->recent);
        live_space_done(&process->space);
        live_space_inherit(&process->space, &doubt->recent);

        int r = live_space_fill(&process->space, shown);
        if (r >= 0)
                process->complete_ns = snapshot->begin_ns;
        if (!process_is_doubted(all, process))
                doubt_done(doubt);
        return r;
}
