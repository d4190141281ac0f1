/* Finds a script by its id, wherever the collector has put it, and counts its lines. */
#include "v8.h"

#define HEAP_SEARCH_WORDS 16U
/* The Heap is a member of the Isolate, and has a pointer to it. */
#define HEAP_OFFSET_MIN_BYTES 0x4000U
#define HEAP_OFFSET_MAX_BYTES 0x40000U
/* A build's options change the number of roots. */
#define ROOT_SEARCH_WORDS 256U

#define LIST_LENGTH 16U
#define LIST_ITEMS 24U
#define LIST_CHUNK_WORDS 512U
#define SCRIPTS_MAX (1U << 22)
#define CLEARED_WEAK_POINTER 3U

#define SCRIPT_LINE_OFFSET 24U
#define SCRIPT_FUNCTIONS 88U

#define BLOCK_UNITS 8192U
#define SOURCE_MAX_UNITS (64U << 20)

/* V8 counts a script's lines only when someone asks, so they are counted here, as far as the samples need it. */
struct script {
        uint32_t list_index; /* where it was last found */
        uint32_t n_blocks, n_counted;
        bool has_no_source;
        uint32_t first_lines[]; /* of each block */
};

struct block {
        uint32_t n_ends;
        uint16_t line_ends[];
};

static bool is_script_list(struct v8_reading *reading, uint64_t pointer)
{
        struct v8_object list, script;

        if (v8_object_read(reading, pointer, reading->v8->weak_list_type, &list) < 0)
                return false;
        for (uint32_t i = 0; i < MIN(v8_smi(v8_word(&list, LIST_LENGTH)), V8_OBJECT_WORDS - LIST_ITEMS / 8); i++)
                if (list.words[LIST_ITEMS / 8 + i] != CLEARED_WEAK_POINTER)
                        return v8_object_read(reading, list.words[LIST_ITEMS / 8 + i],
                                              reading->v8->layout.script_type, &script) >= 0;
        return false;
}

static uint64_t find_script_list_root(struct v8_reading *reading)
{
        uint64_t words[HEAP_SEARCH_WORDS], roots[2 * ROOT_SEARCH_WORDS], start = 0;

        if (target_read(reading->target, reading->heap, words, sizeof(words)) < 0)
                return 0;
        for (size_t i = 0; i < HEAP_SEARCH_WORDS && start == 0; i++)
                if (reading->heap - words[i] >= HEAP_OFFSET_MIN_BYTES &&
                    reading->heap - words[i] < HEAP_OFFSET_MAX_BYTES)
                        start = words[i] + reading->v8->version->script_list - sizeof(roots) / 2;
        if (start == 0 || target_read(reading->target, start, roots, sizeof(roots)) < 0)
                return 0;

        for (size_t i = 0; i < ELEMENTSOF(roots); i++) {
                size_t nearest = i % 2 ? ROOT_SEARCH_WORDS - 1 - i / 2 : ROOT_SEARCH_WORDS + i / 2;

                if (is_script_list(reading, roots[nearest]))
                        return start + 8 * nearest;
        }
        return 0;
}

/* A worker's isolate ends with its thread, and the next one may get its address and give out the same ids. */
static int check_isolate(struct v8_reading *reading)
{
        struct v8_isolate *isolate = reading->isolate;
        uint32_t tid = 0;

        if (isolate->checked_ns == target_batch_ns(reading->target) && isolate->script_list_root != 0)
                return 0;

        int r = reading->thread->tid_address
                        ? target_read(reading->target, reading->thread->tid_address, &tid, sizeof(tid))
                        : 0;
        if (r < 0 || tid != reading->thread->tid_value)
                return r ?: -ESTALE;
        isolate->checked_ns = target_batch_ns(reading->target);
        isolate->script_list_root = isolate->script_list_root ?: find_script_list_root(reading);
        return isolate->script_list_root != 0 ? 0 : -ESTALE;
}

int v8_isolate_enter(struct v8_reading *reading, const struct v8_raw_frame *frame)
{
        if (!reading->isolate || reading->heap != frame->heap) {
                uint64_t key =
                        v8_key(V8_CACHED_ISOLATE, frame->heap, reading->thread->tid, reading->thread->tid_value);

                reading->heap = frame->heap;
                reading->isolate_key = key;
                reading->isolate = target_cache_find(reading->target, key)
                                           ?: target_cache_add(reading->target, key, sizeof(struct v8_isolate));
        }
        if (!reading->isolate)
                return -ENOMEM;
        reading->isolate->newest_script_id = MAX(reading->isolate->newest_script_id, frame->script.id);
        return 0;
}

static uint64_t script_key(const struct v8_reading *reading, struct v8_script_id id)
{
        return v8_key(V8_CACHED_SCRIPT, reading->isolate_key, id.id, id.source_length);
}

static struct script *get_script(struct v8_reading *reading, struct v8_script_id id)
{
        uint32_t n_blocks = MIN(id.source_length, SOURCE_MAX_UNITS) / BLOCK_UNITS + 1;

        struct script *script = target_cache_find(reading->target, script_key(reading, id));
        if (script)
                return script;
        script = target_cache_add(reading->target, script_key(reading, id),
                                  sizeof(*script) + n_blocks * sizeof(script->first_lines[0]));
        if (script)
                script->n_blocks = n_blocks;
        return script;
}

/* The first script at this index or after it, up to the end. Returns its index, or the end. */
static int read_next_script(struct v8_reading *reading, const struct v8_object *list, uint32_t index, uint32_t end,
                            struct v8_object *ret)
{
        uint64_t items[LIST_CHUNK_WORDS];

        for (uint32_t n_items = 8; index < end; index += n_items, n_items = LIST_CHUNK_WORDS) {
                n_items = MIN(n_items, end - index);
                int r = target_read(reading->target, list->address + LIST_ITEMS + UINT64_C(8) * index, items,
                                    n_items * sizeof(items[0]));
                if (r < 0)
                        return r;
                for (uint32_t i = 0; i < n_items; i++)
                        if (items[i] != CLEARED_WEAK_POINTER)
                                return v8_object_read(reading, items[i], reading->v8->layout.script_type, ret)
                                               ?: (int)(index + i);
        }
        return (int)end;
}

/* The list is in the order of the ids. */
static int search_list(struct v8_reading *reading, const struct v8_object *list, uint32_t id, uint32_t *index,
                       struct v8_object *ret)
{
        uint32_t low = 0, high = MIN(v8_smi(v8_word(list, LIST_LENGTH)), SCRIPTS_MAX);

        for (uint32_t at = *index < high ? *index : high / 2; low < high; at = low + (high - low) / 2) {
                int found = read_next_script(reading, list, at, high, ret);
                if (found < 0)
                        return found;
                if ((uint32_t)found == high || v8_smi(v8_word(ret, V8_SCRIPT_ID)) > id) {
                        high = at;
                } else if (v8_smi(v8_word(ret, V8_SCRIPT_ID)) < id) {
                        low = (uint32_t)found + 1;
                } else {
                        *index = (uint32_t)found;
                        return 0;
                }
        }
        return -ESTALE;
}

int v8_script_find(struct v8_reading *reading, struct v8_script_id id, struct v8_object *ret)
{
        struct script *script = get_script(reading, id);
        struct v8_object list, source;

        int r = script ? check_isolate(reading) : -ENOMEM;
        r = r
                    ?: v8_object_read(reading, target_word(reading->target, reading->isolate->script_list_root),
                                      reading->v8->weak_list_type, &list);
        r = r ?: search_list(reading, &list, id.id, &script->list_index, ret);
        r = r ?: v8_object_read_any(reading, v8_word(ret, V8_SCRIPT_SOURCE), &source);
        return r ?: v8_word32(&source, V8_STRING_LENGTH) == id.source_length ? 0 : -ESTALE;
}

int v8_shared_find(struct v8_reading *reading, const struct v8_object *script, uint32_t function_id,
                   struct v8_object *ret)
{
        const struct v8_layout *layout = &reading->v8->layout;
        struct v8_object functions;
        uint64_t shared = 0;

        int r = v8_array_read(reading, v8_word(script, SCRIPT_FUNCTIONS), reading->v8->weak_array_types,
                              &functions);
        r = r ?: v8_array_item(reading, &functions, function_id, &shared);
        r = r ?: v8_object_read(reading, shared, layout->shared_type, ret);
        return r ?: v8_word32(ret, layout->offsets.shared_function_id) == function_id ? 0 : -ESTALE;
}

/* Returns their number. A line feed after a carriage return ends no second line, so the unit before the block is
 * read too. */
static int read_line_ends(struct v8_reading *reading, const struct v8_object *script, uint32_t index,
                          uint16_t ends[static BLOCK_UNITS])
{
        uint64_t source = v8_word(script, V8_SCRIPT_SOURCE);
        uint16_t units[1 + BLOCK_UNITS];
        int n_before = index > 0, n_ends = 0;

        int n_units = v8_string_read(reading, source, index * BLOCK_UNITS - (uint32_t)n_before, units,
                                     BLOCK_UNITS + (uint32_t)n_before);
        for (int i = n_before; i < n_units; i++)
                if (units[i] == '\r' || units[i] == 0x2028 || units[i] == 0x2029 ||
                    (units[i] == '\n' && (i == 0 || units[i - 1] != '\r')))
                        ends[n_ends++] = (uint16_t)(i - n_before);
        explicit_bzero(units, sizeof(units));
        if (n_units < 0)
                return n_units;
        return target_word(reading->target, script->address + V8_SCRIPT_SOURCE) == source ? n_ends : -ESTALE;
}

static int read_block(struct v8_reading *reading, struct v8_script_id id, struct script *script, uint32_t index,
                      uint64_t key, const struct block **ret)
{
        uint16_t ends[BLOCK_UNITS];
        struct v8_object object;
        int n_ends = 0;

        int r = v8_script_find(reading, id, &object);
        if (r != 0)
                return r;

        script->first_lines[0] = v8_smi(v8_word(&object, SCRIPT_LINE_OFFSET)) + 1;
        for (uint32_t i = MIN(script->n_counted, index); i <= index; i++) {
                n_ends = read_line_ends(reading, &object, i, ends);
                if (n_ends < 0)
                        return n_ends;
                if (i + 1 < script->n_blocks)
                        script->first_lines[i + 1] = script->first_lines[i] + (uint32_t)n_ends;
                script->n_counted = MAX(script->n_counted, i + 1);
        }

        struct block *block =
                target_cache_add(reading->target, key, sizeof(*block) + (size_t)n_ends * sizeof(ends[0]));
        if (!block)
                return -ENOMEM;
        block->n_ends = (uint32_t)n_ends;
        memcpy(block->line_ends, ends, block->n_ends * sizeof(ends[0]));
        *ret = block;
        return 0;
}

int v8_script_line(struct v8_reading *reading, struct v8_script_id id, uint32_t position, uint32_t *ret)
{
        struct script *script = get_script(reading, id);
        uint32_t index = position / BLOCK_UNITS;

        if (!script)
                return -ENOMEM;
        *ret = 0;
        if (script->has_no_source || index >= script->n_blocks)
                return 0;

        uint64_t key = v8_key(V8_CACHED_LINES, script_key(reading, id), index, 0);
        const struct block *block = index < script->n_counted ? target_cache_find(reading->target, key) : NULL;
        int r = block ? 0 : read_block(reading, id, script, index, key, &block);
        script->has_no_source = r == -ENODATA;
        if (r != 0)
                return script->has_no_source ? 0 : r;

        *ret = script->first_lines[index] +
               (uint32_t)BISECT(i, 0, block->n_ends, block->line_ends[i] < position % BLOCK_UNITS);
        return 0;
}
