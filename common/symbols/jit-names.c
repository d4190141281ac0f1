/* Decides which name an address of a JIT had: at one instant for perfrec, and through each epoch for perf. */
#include "elf-ranges.h"
#include "jit-code.h"

#include <perfrec/clock.h>
#include <perfrec/quantity.h>

#define SEVERAL_NAMES UINT32_MAX
/* These bound the memory that a JIT's files can cost. What is beyond them has no name for perf. */
#define CLUSTER_BOUNDS_MAX (128U * 1024)
#define SYMBOLS_MAX_BYTES (48 * MIB)

static const struct jit_code no_code = { .name = NO_NAME }, several_codes = { .name = SEVERAL_NAMES };

/* From one time until before another. */
struct period {
        const struct jit_table *table;
        uint64_t from_ns, until_ns;
};

/* What the codes at one address say of a period, whatever order they are taken in. All zeroes is that none does. */
struct evidence {
        struct {
                const struct jit_code *last_before;
                const struct jit_code *during; /* any one that may have come */
        } by_exactness[2];
        const struct jit_code *first_after; /* only in a map: a JVM writes it long after the code has run */
        bool differs[2];                    /* those that may have come have several names */
};

static bool have_one_name(const struct jit_table *table, uint32_t a, uint32_t b)
{
        return a == b || streq((const char *)table->names.data + a, (const char *)table->names.data + b);
}

static const struct jit_code *last_of(const struct jit_code *a, const struct jit_code *b)
{
        if (!a || !b)
                return a ?: b;
        return (a->until_ns == b->until_ns ? a->order > b->order : a->until_ns > b->until_ns) ? a : b;
}

static const struct jit_code *first_of(const struct jit_code *a, const struct jit_code *b)
{
        return last_of(a, b) == a ? b ?: a : a ?: b;
}

static void evidence_join(const struct jit_table *table, struct evidence *sum, const struct evidence *more)
{
        for (size_t i = 0; i < ELEMENTSOF(sum->by_exactness); i++) {
                const struct jit_code *a = sum->by_exactness[i].during, *b = more->by_exactness[i].during;

                sum->differs[i] =
                        sum->differs[i] || more->differs[i] || (a && b && !have_one_name(table, a->name, b->name));
                sum->by_exactness[i].during = a ?: b;
                sum->by_exactness[i].last_before =
                        last_of(sum->by_exactness[i].last_before, more->by_exactness[i].last_before);
        }
        sum->first_after = first_of(sum->first_after, more->first_after);
}

static struct evidence evidence_of(const struct period *period, const struct jit_code *code)
{
        struct evidence evidence = { 0 };

        if (code->stale_ns <= period->from_ns)
                return evidence;
        if (code->until_ns <= period->from_ns)
                evidence.by_exactness[code->exact].last_before = code;
        else if (code->since_ns < period->until_ns)
                evidence.by_exactness[code->exact].during = code;
        else if (!code->exact)
                evidence.first_after = code;
        return evidence;
}

/* Gives a code that has the name, no_code or several_codes. A jitdump goes before a map, from when it has spoken.
 */
static const struct jit_code *judge(const struct jit_table *table, const struct evidence *evidence)
{
        const struct jit_code *witness = NULL;

        for (size_t exact = ELEMENTSOF(evidence->by_exactness); exact-- > 0;) {
                const struct jit_code *codes[] = { evidence->by_exactness[exact].during,
                                                   evidence->by_exactness[exact].last_before };

                if (evidence->differs[exact])
                        return &several_codes;
                for (size_t i = 0; i < ELEMENTSOF(codes); i++) {
                        if (witness && codes[i] && !have_one_name(table, witness->name, codes[i]->name))
                                return &several_codes;
                        witness = codes[i] ?: witness;
                }
                if (evidence->by_exactness[exact].last_before)
                        break;
        }
        return witness ?: evidence->first_after ?: &no_code;
}

/* NOLINTNEXTLINE(misc-no-recursion): it halves the range */
static void search(const struct period *period, const struct jit_code *codes, size_t count, uint64_t address,
                   struct evidence *sum)
{
        if (count == 0 || codes[count / 2].subtree_end <= address)
                return;

        const struct jit_code *root = &codes[count / 2];
        search(period, codes, count / 2, address, sum);
        if (root->start > address)
                return;
        if (address < root->end) {
                struct evidence evidence = evidence_of(period, root);

                evidence_join(period->table, sum, &evidence);
        }
        search(period, root + 1, (count - 1) / 2, address, sum);
}

/* NULL if the address had no name for certain. */
static const struct jit_code *find_code(const struct jit_table *table, uint64_t address, uint64_t time_ns)
{
        struct evidence evidence = { 0 };

        if (time_ns < table->known_until_ns)
                search(&(struct period){ table, time_ns, time_ns + 1 }, table->codes.items, table->codes.count,
                       address, &evidence);

        const struct jit_code *code = judge(table, &evidence);
        return code->name == NO_NAME || code->name == SEVERAL_NAMES ? NULL : code;
}

const char *jit_table_find(const struct jit_table *table, uint64_t address, uint64_t time_ns)
{
        const struct jit_code *code = find_code(table, address, time_ns);

        return code ? (const char *)table->names.data + code->name : NULL;
}

static uint64_t if_later(uint64_t change_ns, uint64_t time_ns)
{
        return change_ns > time_ns ? change_ns : TIME_NEVER;
}

/* NOLINTNEXTLINE(misc-no-recursion): it halves the range */
static uint64_t find_change(const struct jit_code *codes, size_t count, uint64_t address, uint64_t time_ns)
{
        if (count == 0 || codes[count / 2].subtree_end <= address)
                return TIME_NEVER;

        const struct jit_code *root = &codes[count / 2];
        uint64_t first_ns = find_change(codes, count / 2, address, time_ns);
        if (root->start > address)
                return first_ns;

        const uint64_t changes_ns[] = { find_change(root + 1, (count - 1) / 2, address, time_ns), root->since_ns,
                                        root->until_ns, root->stale_ns };
        for (size_t i = 0; i < (address < root->end ? ELEMENTSOF(changes_ns) : 1); i++)
                first_ns = MIN(first_ns, if_later(changes_ns[i], time_ns));
        return first_ns;
}

uint64_t jit_table_next_change_ns(const struct jit_table *table, uint64_t address, uint64_t time_ns)
{
        uint64_t change_ns = find_change(table->codes.items, table->codes.count, address, time_ns);

        return MIN(change_ns, if_later(table->known_until_ns, time_ns));
}

int jit_table_note_sample(struct jit_table *table, uint64_t file_offset, uint64_t time_ns)
{
        uint64_t address = file_offset % JIT_EPOCH_BASE(1), base = file_offset - address;
        const struct jit_code *code = find_code(table, address, time_ns);
        /* A sample that has no name must not get another's. */
        const struct jit_code needed = { .start = base + (code ? code->start : address),
                                         .end = base + (code ? MIN(code->end, JIT_EPOCH_BASE(1)) : address + 1),
                                         .until_ns = TIME_NEVER,
                                         .stale_ns = TIME_NEVER,
                                         .name = code ? code->name : NO_NAME };
        uint64_t key = hash_bytes(0, (uint64_t[]){ needed.start, needed.end, needed.name }, 3 * sizeof(uint64_t));

        if (base > JIT_EPOCH_BASE(JIT_EPOCH_NONE) || u64map_get(&table->sampled_keys, key))
                return 0;
        return array_append(&table->sampled, needed) ?: u64map_put(&table->sampled_keys, key, true);
}

/* Codes that overlap, directly or through others. Their starts and ends cut their addresses into slices. */
struct cluster {
        const struct jit_code *codes;
        size_t n_codes;
        ARRAY(uint64_t) bounds;
        /* A segment tree, with the slices as its leaves, so that a code costs little however many it spans. */
        struct buffer nodes;
};

static void cluster_done(struct cluster *cluster)
{
        array_done(&cluster->bounds);
        buffer_done(&cluster->nodes);
}

static int compare_bounds(const void *a, const void *b)
{
        const uint64_t *x = a, *y = b;

        return (*x > *y) - (*x < *y);
}

static void cluster_sort_bounds(struct cluster *cluster)
{
        size_t n_distinct = 0;

        array_sort(&cluster->bounds, compare_bounds);
        ARRAY_FOREACH(bound, &cluster->bounds)
                if (n_distinct == 0 || *bound != cluster->bounds.items[n_distinct - 1])
                        cluster->bounds.items[n_distinct++] = *bound;
        cluster->bounds.count = n_distinct;
}

/* Takes the cluster that starts with this code. One that has too many bounds is left with none. */
static int cluster_gather(struct cluster *cluster, const struct jit_code *first, size_t n_left)
{
        bool fits = true;
        uint64_t end = 0;

        cluster->codes = first;
        cluster->n_codes = cluster->bounds.count = 0;
        for (const struct jit_code *code = first; code < first + n_left && (code == first || code->start < end);
             code++) {
                if (fits && (array_append(&cluster->bounds, code->start) < 0 ||
                             array_append(&cluster->bounds, code->end) < 0))
                        return -ENOMEM;
                if (fits && cluster->bounds.count >= 2 * (size_t)CLUSTER_BOUNDS_MAX) {
                        cluster_sort_bounds(cluster);
                        fits = cluster->bounds.count <= CLUSTER_BOUNDS_MAX;
                }
                end = MAX(end, code->end);
                cluster->n_codes++;
        }

        cluster_sort_bounds(cluster);
        if (cluster->bounds.count > CLUSTER_BOUNDS_MAX) {
                cluster->bounds.count = 0;
                return 0;
        }
        return buffer_reserve(&cluster->nodes, 2 * cluster->bounds.count * sizeof(struct evidence)) ? 0 : -ENOMEM;
}

static size_t cluster_leaf(const struct cluster *cluster, uint64_t bound)
{
        const uint64_t *found =
                bsearch(&bound, cluster->bounds.items, cluster->bounds.count, sizeof(bound), compare_bounds);

        return cluster->bounds.count + (size_t)(found - cluster->bounds.items);
}

/* Returns the evidence for each slice. */
static const struct evidence *cluster_weigh(const struct cluster *cluster, const struct period *period)
{
        struct evidence *nodes = (struct evidence *)cluster->nodes.data;
        size_t n_leaves = cluster->bounds.count;

        memset(nodes, 0, 2 * n_leaves * sizeof(*nodes));
        for (const struct jit_code *code = cluster->codes; code < cluster->codes + cluster->n_codes; code++) {
                struct evidence evidence = evidence_of(period, code);

                for (size_t low = cluster_leaf(cluster, code->start), high = cluster_leaf(cluster, code->end);
                     low < high; low /= 2, high /= 2) {
                        if (low % 2 == 1)
                                evidence_join(period->table, &nodes[low++], &evidence);
                        if (high % 2 == 1)
                                evidence_join(period->table, &nodes[--high], &evidence);
                }
        }
        for (size_t i = 2; i < 2 * n_leaves; i++)
                evidence_join(period->table, &nodes[i], &nodes[i / 2]);
        return nodes + n_leaves;
}

/* Returns whether an address had several names. Leaves out what ends above the limit. */
static bool cluster_name(const struct cluster *cluster, const struct period *period, uint64_t base, uint64_t limit,
                         struct elf_ranges *ranges)
{
        if (cluster->bounds.count == 0)
                return false;

        const struct evidence *slices = cluster_weigh(cluster, period);
        const uint64_t *bounds = cluster->bounds.items;
        bool is_contested = false;

        for (size_t first = 0, next = 1; next < cluster->bounds.count; first = next++) {
                uint32_t name = judge(period->table, &slices[first])->name;

                while (next + 1 < cluster->bounds.count && judge(period->table, &slices[next])->name == name)
                        next++;
                is_contested |= name == SEVERAL_NAMES;
                if (name != NO_NAME && name != SEVERAL_NAMES && bounds[next] <= limit &&
                    ranges->symbols.size < SYMBOLS_MAX_BYTES)
                        elf_ranges_add(ranges, base + bounds[first], base + bounds[next], name);
        }
        return is_contested;
}

int jit_table_write_elf(const struct jit_table *table, uint64_t from_ns, uint64_t until_ns,
                        const struct build_id *id, int fd)
{
        _cleanup_(elf_ranges_done) struct elf_ranges ranges = { 0 };
        _cleanup_(cluster_done) struct cluster cluster = { 0 };
        bool is_contested = false;

        for (size_t i = 0; i < table->codes.count; i += cluster.n_codes) {
                int r = cluster_gather(&cluster, &table->codes.items[i], table->codes.count - i);
                if (r < 0)
                        return r;

                for (uint32_t epoch = 0; epoch < table->n_epochs; epoch++) {
                        bool is_last = epoch + 1 == table->n_epochs;
                        const struct period period = { table, MAX(from_ns, table->epoch_starts_ns[epoch]),
                                                       MIN(until_ns, is_last ? TIME_NEVER
                                                                             : table->epoch_starts_ns[epoch + 1]) };

                        if (period.from_ns < period.until_ns && period.until_ns <= table->known_until_ns)
                                is_contested |= cluster_name(&cluster, &period, JIT_EPOCH_BASE(epoch),
                                                             JIT_EPOCH_BASE(1), &ranges) &&
                                                is_last;
                }
        }
        return elf_ranges_write(&ranges, &table->names, id, fd) ?: is_contested;
}

int jit_write_elf(int stored_fd, const struct build_id *id, int fd)
{
        _cleanup_(jit_table_freep) struct jit_table *table = NULL;

        int r = jit_table_read(stored_fd, &table) ?: jit_table_write_elf(table, 0, TIME_NEVER, id, fd);
        return r > 0 ? -ENOTUNIQ : r;
}

int jit_table_write_sampled_elf(struct jit_table *table, const struct build_id *id, int fd)
{
        _cleanup_(elf_ranges_done) struct elf_ranges ranges = { 0 };
        _cleanup_(cluster_done) struct cluster cluster = { 0 };

        jit_codes_sort(&table->sampled);
        for (size_t i = 0; i < table->sampled.count; i += cluster.n_codes) {
                int r = cluster_gather(&cluster, &table->sampled.items[i], table->sampled.count - i);
                if (r < 0)
                        return r;
                cluster_name(&cluster, &(struct period){ table, 0, TIME_NEVER }, 0, INT64_MAX, &ranges);
        }
        return elf_ranges_write(&ranges, &table->names, id, fd);
}
