#include "memory/weights.h"
#include <perfrec/quantity.h>

/* Faults are counted exactly, and the samples of each class share its bytes. So the few faults of huge pages keep
 * their weight among the many others. */
enum size_class {
        CLASS_PAGE,
        CLASS_FOLIO,
        CLASS_HUGE,
        SIZE_CLASSES,
};

/* Resident sizes are read at two instants, so they also have what came and went. */
#define GROWTH_NOISE 0.25
/* About how far code that fills memory gets from one sample to the next. */
#define NEAR_BYTES (8 * MIB)
#define NEIGHBOURS_MAX 256U
#define WRITES_FOR_PROOF 8U
/* Code that fills resident memory is hardly slower than the first, and with ample room for chance no faster than
 * the second. */
#define FILL_MIN_BYTES_PER_NS 8
#define FILL_MAX_BYTES_PER_NS 256

static enum size_class class_of(uint32_t order)
{
        return order < 2 ? CLASS_PAGE : order + 1 < FOLIO_ORDERS ? CLASS_FOLIO : CLASS_HUGE;
}

/* A large folio's sample may be the clock's, whose period says nothing of faults. */
static double share_of(const struct page_sample *sample)
{
        return class_of(sample->order) == CLASS_PAGE ? tag_period(sample->tag) : 1U << sample->order;
}

static bool gives_back(const struct stack_use *stack)
{
        return 2 * stack->n_held_faults < stack->n_faults;
}

/* The pages around a fault may have been there before it, so they count only as far as the process has grown.
 * Returns the bytes of all faults, with a sample or without. */
static double weigh_faults(struct followed_process *process, double page_bytes, double growth_bytes)
{
        double own_bytes[SIZE_CLASSES] = { 0 }, around_bytes[SIZE_CLASSES] = { 0 }, shares[SIZE_CLASSES] = { 0 };
        double all_bytes = 0;

        for (uint32_t order = 0; order < FOLIO_ORDERS; order++) {
                double n_bytes = (double)process->n_faults[order] * page_bytes;

                own_bytes[class_of(order)] += n_bytes;
                around_bytes[class_of(order)] += n_bytes * ((1U << order) - 1);
                all_bytes += n_bytes;
        }
        for (enum size_class kind = SIZE_CLASSES; kind-- > 0;) {
                if (growth_bytes - all_bytes < (1 - GROWTH_NOISE) * around_bytes[kind])
                        around_bytes[kind] = MAX(growth_bytes - all_bytes, 0);
                all_bytes += around_bytes[kind];
        }

        ARRAY_FOREACH(sample, &process->kept)
                shares[class_of(sample->order)] += share_of(sample);
        ARRAY_FOREACH(sample, &process->kept) {
                enum size_class kind = class_of(sample->order);

                if (!sample->is_unconfirmed || !gives_back(sample->stack))
                        sample->n_bytes = (own_bytes[kind] + around_bytes[kind]) * share_of(sample) / shares[kind];
                sample->stack->n_bytes += sample->n_bytes;
        }
        return all_bytes;
}

/* A buffer is moved when it has about doubled, so much of it has been seen to stay. */
static bool may_have_moved(const struct stack_use *stack)
{
        return 4 * stack->n_held_faults >= stack->n_faults;
}

/* The sample's part of the pages that its stack may have had moved. */
static double count_moved_pages(const struct page_sample *sample)
{
        const struct stack_use *stack = sample->stack;

        return may_have_moved(stack) ? (double)saturating_sub(stack->n_faults, stack->n_kept_faults) *
                                               tag_period(sample->tag) / (double)MAX(stack->n_held_faults, 1)
                                     : 0;
}

/* realloc() moves the pages of a large buffer with mremap(), of which no event tells. They then seem to have left,
 * while the process is as large as before. Some land where other code has just given pages back, which then seem to
 * have stayed. */
static void weigh_moved_pages(struct page_samples *left, struct page_samples *kept, double page_bytes,
                              double unexplained_bytes)
{
        double n_pages = 0, suspect_bytes = 0;

        ARRAY_FOREACH(sample, left)
                n_pages += count_moved_pages(sample);
        ARRAY_FOREACH(sample, kept) {
                n_pages += count_moved_pages(sample);
                suspect_bytes += may_have_moved(sample->stack) ? 0 : sample->n_bytes;
        }
        if (n_pages == 0)
                return;

        /* The count is an estimate, so it gets some room. */
        double moved_bytes = MIN(unexplained_bytes + MIN(suspect_bytes, unexplained_bytes),
                                 n_pages * page_bytes * (1 + GROWTH_NOISE));
        ARRAY_FOREACH(sample, left)
                sample->n_bytes = moved_bytes * count_moved_pages(sample) / n_pages;
        ARRAY_FOREACH(sample, kept)
                if (may_have_moved(sample->stack))
                        sample->n_bytes += moved_bytes * count_moved_pages(sample) / n_pages;
                else if (moved_bytes > unexplained_bytes)
                        sample->n_bytes *= 1 - (moved_bytes - unexplained_bytes) / suspect_bytes;
}

static int compare_addresses(const void *left, const void *right)
{
        const struct page_sample *a = left, *b = right;

        return (a->address > b->address) - (a->address < b->address);
}

static bool are_near(const struct page_sample *a, const struct page_sample *b)
{
        return MAX(a->address, b->address) - MIN(a->address, b->address) <= NEAR_BYTES;
}

/* Walks one way from a write, in a list that is sorted by address. */
static bool has_later_neighbour(const struct page_samples *writes, size_t index, ptrdiff_t step)
{
        const struct page_sample *write = &writes->items[index];

        for (unsigned i = 0; i < NEIGHBOURS_MAX; i++) {
                index += (size_t)step;
                if (index >= writes->count || !are_near(write, &writes->items[index]))
                        break;
                if (writes->items[index].time_ns > write->time_ns)
                        return true;
        }
        return false;
}

/* A write counts as overwritten if later ones lie near it on both sides. */
static void find_overwritten(struct page_samples *writes)
{
        array_sort(writes, compare_addresses);
        ARRAY_FOREACH(write, writes) {
                size_t index = (size_t)(write - writes->items);

                write->is_overwritten =
                        has_later_neighbour(writes, index, -1) && has_later_neighbour(writes, index, 1);
                write->stack->n_writes++;
                write->stack->n_overwritten += write->is_overwritten;
                write->stack->writing_ns += tag_period(write->tag);
        }
}

static bool is_mostly_overwritten(const struct stack_use *stack)
{
        return 2 * stack->n_overwritten > stack->n_writes;
}

/* It fills far more memory than it has brought in, and most of that is overwritten or goes. The last alone would be
 * no proof, since it may be the code that leaks the rest. */
static bool is_temporary(const struct stack_use *stack)
{
        return stack->n_writes >= WRITES_FOR_PROOF && (is_mostly_overwritten(stack) || gives_back(stack)) &&
               (double)stack->writing_ns * FILL_MIN_BYTES_PER_NS >= stack->n_bytes;
}

/* Takes the sampled fault that is nearest to the write. */
static bool inherits(const struct page_sample *write, const struct page_sample *fault)
{
        return !write->is_overwritten && !is_mostly_overwritten(write->stack) && !gives_back(write->stack) &&
               is_temporary(fault->stack) && fault->time_ns < write->time_ns && are_near(write, fault);
}

/* Takes samples that are sorted by address, and moves the cursor up to the one that is nearest. */
static const struct page_sample *find_nearest(const struct page_samples *samples, size_t *cursor, uint64_t address)
{
        while (*cursor + 1 < samples->count &&
               samples->items[*cursor].address / 2 + samples->items[*cursor + 1].address / 2 < address)
                ++*cursor;
        return &samples->items[*cursor];
}

static void scale(struct page_samples *samples, double factor)
{
        ARRAY_FOREACH(sample, samples)
                sample->n_bytes *= factor;
}

/* An allocator hands freed pages to the next caller with no new fault. A heap then grows in the code that needs the
 * most for a moment, and the code that keeps memory takes no fault at all. The pages of the former go to those who
 * were seen to write them last. Returns their bytes. */
static double hand_on(struct page_samples *kept, struct page_samples *writes)
{
        double temporary_bytes = 0, heirs_ns = 0;
        size_t cursor = 0;

        find_overwritten(writes);
        ARRAY_FOREACH(sample, kept)
                temporary_bytes += is_temporary(sample->stack) ? sample->n_bytes : 0;
        if (temporary_bytes == 0)
                return 0;

        array_sort(kept, compare_addresses);
        ARRAY_FOREACH(write, writes)
                if (inherits(write, find_nearest(kept, &cursor, write->address)))
                        heirs_ns += write->n_bytes = tag_period(write->tag);

        double moved_bytes = MIN(temporary_bytes, heirs_ns * FILL_MAX_BYTES_PER_NS);
        scale(writes, moved_bytes / MAX(heirs_ns, 1));
        ARRAY_FOREACH(sample, kept)
                if (is_temporary(sample->stack))
                        sample->n_bytes *= 1 - moved_bytes / temporary_bytes;
        return moved_bytes;
}

static void drop_stackless(struct page_samples *samples)
{
        size_t n_kept = 0;

        ARRAY_FOREACH(sample, samples)
                if (sample->stack)
                        samples->items[n_kept++] = *sample;
        samples->count = n_kept;
}

void weigh_process(struct followed_process *process, uint64_t page_bytes, struct growth_sums *sums)
{
        struct pages *pages = &process->pages;
        double growth_bytes = (double)saturating_sub(process->resident_bytes, process->initial_bytes);

        drop_stackless(&process->kept);
        drop_stackless(&pages->left);
        drop_stackless(&pages->writes);
        ARRAY_FOREACH(sample, &process->kept) {
                sample->stack->n_kept_faults += tag_period(sample->tag);
                sample->stack->n_held_faults += tag_period(sample->tag);
        }
        ARRAY_FOREACH(sample, &pages->left)
                sample->stack->n_held_faults += tag_period(sample->tag);

        double unexplained_bytes = growth_bytes - weigh_faults(process, (double)page_bytes, growth_bytes);
        if (unexplained_bytes > growth_bytes * GROWTH_NOISE / 2)
                weigh_moved_pages(&pages->left, &process->kept, (double)page_bytes, unexplained_bytes);

        double handed_on_bytes = hand_on(&process->kept, &pages->writes);
        double sampled_bytes = handed_on_bytes, doubtful_bytes = 0;
        ARRAY_FOREACH(sample, &pages->left)
                sampled_bytes += sample->n_bytes;
        ARRAY_FOREACH(sample, &process->kept) {
                sampled_bytes += sample->n_bytes;
                if (is_temporary(sample->stack) || gives_back(sample->stack))
                        doubtful_bytes += sample->n_bytes;
        }

        /* The last size that was read of a process is older than its last faults. */
        if (process->ended_ns > 0) {
                growth_bytes = MAX(growth_bytes, sampled_bytes);
                sums->ended_bytes += sampled_bytes;
        }

        /* New pages that only take the place of old ones are no growth, or each busy collector would be a leak. */
        double share = sampled_bytes > growth_bytes * (1 + GROWTH_NOISE / 2) ? growth_bytes / sampled_bytes : 1;
        scale(&process->kept, share);
        scale(&pages->left, share);
        scale(&pages->writes, share);
        sums->resident_bytes += growth_bytes;
        sums->sampled_bytes += sampled_bytes * share;
        sums->replacing_bytes += sampled_bytes * (1 - share);
        sums->handed_on_bytes += handed_on_bytes * share;
        sums->doubtful_bytes += doubtful_bytes * share;
}
