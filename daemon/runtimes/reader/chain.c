#include "runtimes/reader/chain.h"
#include <linux/perf_event.h>
#include <perfrec/file.h>
#include <perfrec/text.h>

/* Of all functions together. */
#define LINES_MAX (1U << 18)

#define FULL_FUNCTIONS (FUNCTIONS_MAX / 8 * 3)
#define FULL_LINES (LINES_MAX / 8 * 3)
#define FULL_BYTES (FUNCTION_TABLE_MAX_BYTES / 4 * 3)

static uint64_t table_bytes(const struct function_table *table)
{
        return table->n_written_bytes + table->unwritten.size;
}

bool function_table_is_full(const struct function_table *table)
{
        return table->n_functions >= FULL_FUNCTIONS || table->lines.count >= FULL_LINES ||
               table_bytes(table) >= FULL_BYTES;
}

uint64_t function_table_cost_bytes(const struct function_table *table)
{
        return table_bytes(table) + table->n_functions * (FULL_BYTES / FULL_FUNCTIONS) +
               table->lines.count * (FULL_BYTES / FULL_LINES);
}

int function_table_write(struct function_table *table, int fd)
{
        int r = buffer_status(&table->unwritten)
                        ?: file_pwrite_all(fd, table->unwritten.data, table->unwritten.size,
                                           table->n_written_bytes);
        if (r < 0)
                return r;

        table->n_written_bytes += table->unwritten.size;
        buffer_done(&table->unwritten);
        return 0;
}

void function_table_done(struct function_table *table)
{
        u64map_done(&table->numbers);
        u64map_done(&table->lines);
        buffer_done(&table->unwritten);
}

static bool has_room(const struct function_table *table, size_t text_bytes)
{
        return table_bytes(table) + sizeof(struct function_entry) + text_bytes <= FUNCTION_TABLE_MAX_BYTES;
}

static void add_entry(struct function_table *table, uint32_t function, uint32_t line, size_t text_bytes)
{
        const struct function_entry entry = { htole32(function), htole32(line), htole32((uint32_t)text_bytes) };

        buffer_append(&table->unwritten, &entry, sizeof(entry));
}

static uint32_t find_function(struct function_table *table, const char *name, const char *file, uint32_t start_line)
{
        char text[FUNCTION_NAME_MAX_BYTES + FUNCTION_FILE_MAX_BYTES];

        /* perf prints both as they are. */
        size_t text_bytes = strlen(text_escape(name, text, FUNCTION_NAME_MAX_BYTES)) + 1;
        text_bytes += strlen(text_escape(file, text + text_bytes, FUNCTION_FILE_MAX_BYTES)) + 1;

        uint64_t key = hash_bytes(hash_bytes(0, &start_line, sizeof(start_line)), text, text_bytes);
        uint64_t found = u64map_get(&table->numbers, key);
        if (found != 0)
                return (uint32_t)(found - 1);
        if (table->n_functions == FUNCTIONS_MAX || !has_room(table, text_bytes) ||
            u64map_put(&table->numbers, key, table->n_functions + UINT64_C(1)) < 0)
                return FUNCTION_UNKNOWN;

        add_entry(table, table->n_functions, start_line, text_bytes);
        buffer_append(&table->unwritten, text, text_bytes);
        return table->n_functions++;
}

/* It is added first, so that it has room. */
static uint32_t unknown_function(struct function_table *table)
{
        return table->n_functions > 0 ? 0 : find_function(table, "[unknown]", "", 0);
}

uint32_t chain_function(struct chain *chain, const char *name, const char *file, uint32_t start_line)
{
        if (!*name || unknown_function(chain->table) == FUNCTION_UNKNOWN)
                return FUNCTION_UNKNOWN;
        return find_function(chain->table, name, file, start_line < FUNCTION_LINES_MAX ? start_line : 0);
}

static void add_address(struct chain *chain, uint64_t address)
{
        if (chain_is_full(chain))
                chain->has_overflowed = true;
        else
                chain->out->frames[chain->out->n_frames++] = address;
}

void chain_add_function(struct chain *chain, uint32_t function, uint32_t line)
{
        struct function_table *table = chain->table;
        bool is_known = function < table->n_functions;

        function = is_known ? function : unknown_function(table);
        line = is_known && line < FUNCTION_LINES_MAX ? line : 0;
        if (function == FUNCTION_UNKNOWN)
                return;

        uint64_t address = language_frame_address(function, line);
        if (!u64map_get(&table->lines, address) && table->lines.count < LINES_MAX && has_room(table, 0) &&
            u64map_put(&table->lines, address, true) >= 0)
                add_entry(table, function, line, 0);
        add_address(chain, address);
}

void chain_add_native(struct chain *chain, const struct unwind_frame *frame)
{
        /* It would pass for a function of another process. */
        if (frame->pc >= LANGUAGE_FRAMES_START)
                return;
        if (frame->is_interrupted && chain->out->n_frames > 0 && chain->out->n_frames + 1 < chain->max_frames)
                add_address(chain, PERF_CONTEXT_USER);
        add_address(chain, frame->pc);
}

bool chain_is_full(const struct chain *chain)
{
        return chain->out->n_frames >= chain->max_frames;
}

void chain_resume(struct chain *chain, uint64_t pc, uint64_t sp, uint64_t fp)
{
        chain->out->resume = (struct unwind_frame){ .pc = pc, .sp = sp, .fp = fp };
}
