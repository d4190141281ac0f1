#include "pieces.h"

#include "implied.h"

#include <perfrec/runtime.h>

/* In the prot of a synthesized piece: the record had the file's real build-id. */
#define PROT_IDENTIFIED (1U << 31)
/* Likewise in the prot: it belongs to an earlier image. */
#define PROT_OUTDATED (1U << 30)
/* Likewise: it is not executable. */
#define PROT_DATA (1U << 29)
/* Likewise: it has its key and its epoch from the JIT client. */
#define PROT_FOLLOWED (1U << 28)
/* Pieces of earlier images pile up along a line of forks and execs, and each exec copies them. */
#define OUTDATED_MAX 256U

void pieces_forget_ranges(struct pieces *pieces)
{
        memset(pieces->ranges, 0, sizeof(pieces->ranges));
        pieces->next_range = 0;
        pieces->complete = pieces->has_implied = false;
}

void pieces_follow_slow(struct pieces *pieces, const struct space *space)
{
        struct view earlier = { .user = pieces->checked }, later = { .user = *space };

        view_hold(&later);
        view_release(&earlier);
        pieces->checked = later.user;
        pieces->lacks_text = false;
        pieces_forget_ranges(pieces);
}

void pieces_done(struct pieces *pieces)
{
        view_release(&(struct view){ .user = pieces->checked });
        maps_unref(pieces->synthesized);
        *pieces = (struct pieces){ 0 };
}

int pieces_outdate(struct pieces *pieces)
{
        struct maps *outdated = NULL;
        size_t count = 0;

        for (const struct mapping *told = maps_next(pieces->synthesized, 0); told;
             told = maps_next(pieces->synthesized, told->end)) {
                struct mapping copy = *told;

                copy.prot |= PROT_OUTDATED;
                int r = ++count > OUTDATED_MAX ? -E2BIG : maps_insert(&outdated, &copy);
                if (r < 0) {
                        maps_unref(outdated);
                        return r;
                }
        }
        pieces->n_synthesized += count;
        maps_unref(pieces->synthesized);
        pieces->synthesized = outdated;
        pieces_forget_ranges(pieces);
        return 0;
}

void pieces_doubt(struct pieces *pieces)
{
        pieces_done(pieces);
        pieces->doubtful = true;
}

static void remember_range(struct pieces *pieces, const struct mapping *piece, const struct mapping *told)
{
        uint64_t start = MAX(piece->start, told->start), end = MIN(piece->end, told->end);

        pieces->ranges[pieces->next_range++ % PIECES_RANGES] = (struct range){ start, end - start };
}

/* Whether a reader that was told of the one resolves addresses as the other would. */
static bool piece_agrees(const struct mapping *told, const struct mapping *piece, bool identified)
{
        const struct binary *a = told->binary, *b = piece->binary;

        if (told->prot & PROT_OUTDATED || !!(told->prot & PROT_IDENTIFIED) != identified ||
            !!(told->prot & PROT_DATA) != mapping_is_data(piece) ||
            (!(told->prot & PROT_FOLLOWED) && told->start - told->file_offset != piece->start - piece->file_offset))
                return false;
        if (a == b)
                return true;
        if (a->kind != b->kind || !streq(a->path, b->path))
                return false;
        return identified ? memcmp(&a->id, &b->id, sizeof(a->id)) == 0
                          : a->device == b->device && a->inode == b->inode;
}

/* The flags of a synthesized piece are the pid that it was synthesized for. A child that inherits anonymous code
 * in the reader inherits its parent's JIT key, and needs its own. A new epoch needs a new offset. */
static bool has_wrong_key(const struct mapping *told, const struct emitter *emitter, const struct view *view)
{
        const struct jit_client *jit = &emitter->jit;

        if (told->binary->kind != BINARY_ANONYMOUS)
                return false;
        if (told->flags != view->pid)
                return jit->follow || told->prot & PROT_IDENTIFIED;

        uint32_t epoch =
                told->prot & PROT_FOLLOWED ? jit->epoch(jit->context, view, emitter->due_ns) : JIT_EPOCH_NONE;
        return epoch != JIT_EPOCH_NONE && told->file_offset - told->start != JIT_EPOCH_BASE(epoch);
}

/* These two change a copy of the set, so that a failure leaves it in step with the file. */
static int synthesize(struct pieces *pieces, struct emitter *emitter, const struct view *view,
                      const struct mapping *piece, bool identified)
{
        struct maps *changed = maps_ref(pieces->synthesized);
        struct mapping placed = *piece;
        uint64_t jit_key = emitter_jit_key(emitter, view, &placed, identified);
        struct mapping told = placed;

        told.prot = (identified ? PROT_IDENTIFIED : 0) | (mapping_is_data(piece) ? PROT_DATA : 0) |
                    (jit_key != 0 && emitter->jit.follow ? PROT_FOLLOWED : 0);
        told.flags = view ? view->pid : KERNEL_PID;
        int r = maps_insert(&changed, &told);
        if (r >= 0)
                r = emit_mapping(emitter, view, &placed, identified, jit_key);

        maps_unref(r < 0 ? changed : pieces->synthesized);
        if (r < 0)
                return r;
        pieces->synthesized = changed;
        pieces->n_synthesized++;
        return 0;
}

static int retract(struct pieces *pieces, struct emitter *emitter, const struct mapping *told)
{
        struct maps *changed = maps_ref(pieces->synthesized);

        int r = maps_remove(&changed, told->start, told->end);
        if (r >= 0)
                r = emit_unregister(emitter, told);

        maps_unref(r < 0 ? changed : pieces->synthesized);
        if (r < 0)
                return r;
        pieces->synthesized = changed;
        pieces->n_synthesized--;
        pieces_forget_ranges(pieces);
        return 0;
}

int pieces_synthesize_user(struct pieces *pieces, struct emitter *emitter, const struct view *view,
                           uint64_t address, bool sampled)
{
        const struct mapping *told = maps_find(pieces->synthesized, address);
        struct mapping piece;

        if (pieces->doubtful)
                return -ESTALE;
        if (!space_find(&pieces->checked, address, &piece))
                return told ? -ESTALE : 0;

        enum binary_state state = binary_state(piece.binary);
        if (!told || !piece_agrees(told, &piece, state == BINARY_IDENTIFIED) ||
            has_wrong_key(told, emitter, view)) {
                int r = synthesize(pieces, emitter, view, &piece, state == BINARY_IDENTIFIED);
                if (r < 0)
                        return r;
                told = &piece;
        }
        if (state == BINARY_PENDING)
                return PIECES_PENDING;

        /* A sample in a remembered range gets no closer look, so the listener would never hear of it. */
        if (sampled) {
                emitter_touch(emitter, view, &piece);
                remember_range(pieces, &piece, told);
        }
        return 0;
}

void pieces_touch(struct pieces *pieces, struct emitter *emitter, const struct view *view, uint64_t address)
{
        struct mapping piece;

        if (emitter->listener.touched && space_find(&pieces->checked, address, &piece)) {
                emitter_touch(emitter, view, &piece);
                remember_range(pieces, &piece, &piece);
        }
}

static bool has_stale_piece(const struct pieces *pieces, const struct maps *implied)
{
        struct mapping piece;
        uint64_t address = 0;

        for (const struct mapping *told; (told = maps_next(pieces->synthesized, address));
             address = MIN(told->end, piece.end)) {
                const struct mapping *found = maps_find(implied, MAX(address, told->start));

                if (found)
                        piece = *found;
                else if (address_is_language_frame(told->start)) /* only the views of some samples have it */
                        piece = *told;
                else if (!space_find(&pieces->checked, MAX(address, told->start), &piece))
                        return true;
        }
        return false;
}

static int synthesize_whole(struct pieces *pieces, struct emitter *emitter, const struct view *view,
                            const struct mapping *piece, bool identified)
{
        const struct mapping *told = maps_find(pieces->synthesized, piece->start);

        if (told && told->end >= piece->end && piece_agrees(told, piece, identified) &&
            !has_wrong_key(told, emitter, view))
                return 0;
        return synthesize(pieces, emitter, view, piece, identified);
}

static int synthesize_space(struct pieces *pieces, struct emitter *emitter, const struct view *view,
                            const struct maps *implied)
{
        /* A backfill is filled in behind our back, but only once. */
        bool filled = !pieces->checked.backfill, pending = false;

        if (pieces->doubtful || has_stale_piece(pieces, implied))
                return -ESTALE;

        for (struct mapping piece = { 0 }; space_next(&pieces->checked, piece.end, &piece);) {
                enum binary_state state = binary_state(piece.binary);

                int r = synthesize_whole(pieces, emitter, view, &piece, state == BINARY_IDENTIFIED);
                if (r < 0)
                        return r;
                pending |= state == BINARY_PENDING;
                filled = filled || !maps_find(pieces->checked.maps, piece.start);
        }
        MAPS_FOREACH(piece, implied) {
                int r = synthesize_whole(pieces, emitter, view, piece, true);
                if (r < 0)
                        return r;
        }
        pieces->complete = filled && !pending;
        return pending ? PIECES_PENDING : 0;
}

static bool has_pending_file(const struct space *space)
{
        for (struct mapping piece = { 0 }; space_next(space, piece.end, &piece);)
                if (binary_state(piece.binary) == BINARY_PENDING)
                        return true;
        return false;
}

int pieces_synthesize_all_user(struct pieces *pieces, struct emitter *emitter, const struct view *view,
                               bool with_implied)
{
        struct maps *implied = NULL;

        if (with_implied ? pieces->has_implied : pieces->complete)
                return 0;

        /* Asked first, since another thread may identify a file between the steps below. */
        bool final = with_implied && !has_pending_file(&pieces->checked);

        int r = with_implied ? implied_mappings(&pieces->checked, &implied) : 0;
        if (r >= 0)
                r = synthesize_space(pieces, emitter, view, implied);
        maps_unref(implied);
        for (struct mapping piece = { 0 }; with_implied && space_next(&pieces->checked, piece.end, &piece);)
                emitter_touch(emitter, view, &piece);
        pieces->has_implied = r >= 0 && final && pieces->complete;
        return r;
}

/* perf does not trim the kernel's mappings where they overlap, but an unregister removes one, even a module. */
static int retract_between(struct pieces *pieces, struct emitter *emitter, uint64_t start, uint64_t end)
{
        for (const struct mapping *told; (told = maps_next(pieces->synthesized, start)) && told->start < end;) {
                start = told->end;

                int r = told->binary->kind == BINARY_KERNEL ? 0 : retract(pieces, emitter, told);
                if (r < 0)
                        return r;
        }
        return 0;
}

int pieces_retract_kernel(struct pieces *pieces, struct emitter *emitter)
{
        return retract_between(pieces, emitter, 0, UINT64_MAX);
}

static int synthesize_kernel_piece(struct pieces *pieces, struct emitter *emitter, const struct mapping *piece)
{
        const struct mapping *told = maps_find(pieces->synthesized, piece->start);
        bool identified = binary_state(piece->binary) == BINARY_IDENTIFIED;

        /* A wider one would not do: the sample's next address might retract it whole. The text is never retracted,
         * and its end may be a guess at first; quipper aborts on a second mapping that splits the first. */
        if (told && told->start == piece->start &&
            (told->end == piece->end || piece->binary->kind == BINARY_KERNEL) &&
            piece_agrees(told, piece, identified))
                return 0;

        int r = retract_between(pieces, emitter, piece->start, piece->end);
        return r < 0 ? r : synthesize(pieces, emitter, NULL, piece, identified);
}

/* Returns how many there are. */
static int synthesize_kernel_kind(struct pieces *pieces, struct emitter *emitter, enum binary_kind kind)
{
        struct mapping piece;
        int count = 0;

        for (uint64_t address = 0; space_next(&pieces->checked, address, &piece); address = piece.end) {
                if (piece.binary->kind != kind)
                        continue;

                int r = synthesize_kernel_piece(pieces, emitter, &piece);
                if (r < 0)
                        return r;
                count++;
        }
        return count;
}

/* perf reads kallsyms once, at the first kernel address, and discards the symbols of modules that it does not know
 * by then. So the modules cannot wait for a sample that needs them. */
int pieces_synthesize_kernel_text(struct pieces *pieces, struct emitter *emitter)
{
        int r = synthesize_kernel_kind(pieces, emitter, BINARY_KERNEL);
        pieces->lacks_text = r == 0 && !pieces->checked.backfill;
        if (r <= 0)
                return r;

        r = synthesize_kernel_kind(pieces, emitter, BINARY_MODULE);
        pieces->has_text = r >= 0;
        return MIN(r, 0);
}

int pieces_synthesize_kernel(struct pieces *pieces, struct emitter *emitter, uint64_t address)
{
        struct mapping piece;

        if (!space_find(&pieces->checked, address, &piece))
                return retract_between(pieces, emitter, address, saturating_add(address, 1));

        int r = synthesize_kernel_piece(pieces, emitter, &piece);
        if (r < 0)
                return r;

        remember_range(pieces, &piece, &piece);
        return 0;
}
