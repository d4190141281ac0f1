/* Before Go 1.21, runtime.systemstack has no frame on x86-64, so the kernel's chain skips the function that called
 * it. That function can be told by what runs on the system stack: in "systemstack(func() { ... })", the closure
 * begins on the line of the call. */
#include "elf-symbols.h"
#include "rows.h"

#include <perfrec/quantity.h>

/* The runtime is linked first, and has less than half of this. */
#define RUNTIME_MAX_BYTES MIB
#define CALL_OPCODE 0xe8
#define CALL_BYTES 5U
#define AMBIGUOUS UINT64_MAX

static bool value_at(struct go_table *table, const struct go_function *function, enum go_pc_table which,
                     uint64_t address, int32_t *ret)
{
        for (struct go_cursor cursor = go_table_ranges(table, function, which); go_cursor_next(&cursor) > 0;)
                if (address < cursor.range.end) {
                        *ret = cursor.range.value;
                        return true;
                }
        return false;
}

/* The file and the line in one number. 0 if they are not known. */
static uint64_t place_of(struct go_table *table, const struct go_function *function, uint64_t address)
{
        int32_t file_index, line;
        uint32_t file;

        if (!value_at(table, function, GO_PC_FILE, address, &file_index) ||
            !value_at(table, function, GO_PC_LINE, address, &line) ||
            go_table_file(table, function, file_index, &file) < 0)
                return 0;
        return (uint64_t)file << 32 | (uint32_t)line;
}

/* 0 unless it is there and has no frame. */
static uint64_t find_systemstack(struct go_table *table, uint64_t limit)
{
        struct go_function function;
        char name[GO_TEXT_BYTES];

        for (uint32_t i = 0; go_table_function(table, i, &function) >= 0 && function.end <= limit; i++)
                if (function.flags & GO_FUNCTION_SPWRITE && go_table_name(table, function.name, name) >= 0 &&
                    streq(name, "runtime.systemstack"))
                        return go_has_frame(table, &function) ? 0 : function.entry;
        return 0;
}

int go_find_system_stack_calls(struct go_code *go, Elf *elf)
{
        struct go_function function;
        GElf_Shdr text;

        if (!elf_find_section(elf, SHT_PROGBITS, ".text", &text) ||
            go_table_function(go->table, 0, &function) < 0 || function.entry - text.sh_addr >= text.sh_size)
                return 0;

        uint64_t start = function.entry, offset = start - text.sh_addr + text.sh_offset;
        size_t n_bytes = (size_t)MIN(text.sh_size - (start - text.sh_addr), RUNTIME_MAX_BYTES);
        uint64_t target = find_systemstack(go->table, start + n_bytes);
        Elf_Data *code = target ? elf_getdata_rawchunk(elf, (int64_t)offset, n_bytes, ELF_T_BYTE) : NULL;
        if (!code)
                return 0;

        go->runtime_end = start + n_bytes;
        for (uint32_t i = 0; go_table_function(go->table, i, &function) >= 0 && function.entry >= start &&
                             function.end <= go->runtime_end;
             i++)
                for (uint64_t at = function.entry; at + CALL_BYTES <= function.end; at++) {
                        const uint8_t *call = (const uint8_t *)code->d_buf + (at - start);
                        struct dwarf_cursor operand = { call + 1, call + CALL_BYTES, false };
                        if (*call != CALL_OPCODE || at + CALL_BYTES + dwarf_take_signed(&operand, 4) != target)
                                continue;

                        uint64_t place = place_of(go->table, &function, at);
                        uint64_t returned =
                                u64map_get(&go->calls, place) ? AMBIGUOUS : at + CALL_BYTES - start + offset;
                        if (place > 0 && u64map_put(&go->calls, place, returned) < 0)
                                return -ENOMEM;
                }
        return 0;
}

uint32_t go_system_stack_call(const struct go_code *go, const struct go_function *function)
{
        if (function->end > go->runtime_end)
                return 0;

        uint64_t offset = u64map_get(&go->calls, place_of(go->table, function, function->entry));
        return offset <= INT32_MAX ? (uint32_t)offset : 0;
}
