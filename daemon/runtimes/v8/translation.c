/* Before V8 14, Maglev's code has no table of positions. Each call has a safepoint instead, which leads to an exit,
 * and that to a translation.
 *
 * A translation tells the deoptimiser which frames to make. It is a run of opcodes with their operands, where one
 * opcode stands for as many as it says at the same place in an earlier translation. */
#include "v8.h"

#define OPERANDS_MAX 9U
#define OPERATIONS_MAX 65536U
/* The opcodes start with the interpreter's frames and go on with those of builtins. */
#define INTERPRETED_OPCODES 2U
#define JAVASCRIPT_OPCODES 4U

#define CODE_INSTRUCTIONS 40U
#define DATA_TRANSLATIONS 16U
#define SAFEPOINTS_MAX 32768U
#define EXIT_BYTES 24U
#define EXIT_TRANSLATION 8U

/* It follows the instructions. */
struct safepoint_table {
        uint32_t n_slots, n_entries, format, n_tagged_slots;
};

struct operation {
        size_t opcode;
        uint64_t operands[OPERANDS_MAX];
};

static bool next_operation(const char *opcodes, struct v8_bytes *bytes, struct operation *ret)
{
        if (bytes->at >= bytes->size)
                return false;

        *ret = (struct operation){ .opcode = bytes->data[bytes->at++] };
        for (int i = 0; ret->opcode < strlen(opcodes) && i < opcodes[ret->opcode] - '0'; i++)
                if (!v8_bytes_next(bytes, &ret->operands[i]))
                        return false;
        return true;
}

/* The last opcode says it with an operand, and a byte beyond the opcodes says it itself. */
static uint64_t count_repeated(const char *opcodes, const struct operation *operation)
{
        size_t n_opcodes = strlen(opcodes);

        return operation->opcode == n_opcodes - 1 ? operation->operands[0]
                                                  : saturating_sub(operation->opcode, n_opcodes);
}

static uint32_t signed_operand(uint64_t operand)
{
        return (uint32_t)(operand & 1 ? -(operand >> 1) : operand >> 1);
}

static int decode(const char *opcodes, struct v8_bytes own, size_t start,
                  struct v8_translated_frame ret[static V8_INLINED_MAX])
{
        struct operation begin, operation, repeated;
        struct v8_bytes earlier = own;
        uint64_t n_repeated = 0;
        int n_frames = 0;

        /* The first has the distance to the earlier one, the number of frames, and that of JavaScript's. */
        own.at = start;
        if (!next_operation(opcodes, &own, &begin) || begin.operands[0] > start)
                return -EBADMSG;
        earlier.at = start - begin.operands[0];
        if (!next_operation(opcodes, &earlier, &repeated))
                return -EBADMSG;

        for (uint32_t i = 0, n_left = signed_operand(begin.operands[2]); n_left > 0; i++) {
                bool has_repeated = next_operation(opcodes, &earlier, &repeated);

                if (i == OPERATIONS_MAX || (n_repeated == 0 && !next_operation(opcodes, &own, &operation)))
                        return -EBADMSG;
                n_repeated = n_repeated ?: count_repeated(opcodes, &operation);
                if (n_repeated > 0) {
                        if (!has_repeated)
                                return -EBADMSG;
                        operation = repeated;
                        n_repeated--;
                }

                n_left -= operation.opcode < JAVASCRIPT_OPCODES;
                if (operation.opcode >= INTERPRETED_OPCODES)
                        continue;
                if (n_frames == V8_INLINED_MAX)
                        return -E2BIG;
                ret[n_frames++] = (struct v8_translated_frame){ signed_operand(operation.operands[1]),
                                                                signed_operand(operation.operands[0]) };
        }
        return n_frames;
}

static uint32_t little_endian(const uint8_t *bytes, size_t n_bytes)
{
        uint32_t value = 0;

        while (n_bytes-- > 0)
                value = value << 8 | bytes[n_bytes];
        return value;
}

/* Gives the exit's number plus 1, or 0. An entry has the call's return address, that number, the exit's address
 * plus 1, to which the call returns once the code has been deoptimised, and what the collector needs. */
static int find_exit(struct v8_reading *reading, const struct v8_object *code, uint32_t offset, uint32_t *ret)
{
        uint64_t address =
                v8_word(code, CODE_INSTRUCTIONS) + v8_word32(code, reading->v8->layout.offsets.code_size);
        struct safepoint_table table;

        *ret = 0;
        int r = target_read(reading->target, address, &table, sizeof(table));
        if (r < 0 || !(table.format & 1))
                return r;

        size_t pc_bytes = table.format >> 4 & 7, exit_bytes = table.format >> 7 & 7;
        size_t entry_bytes = 2 * pc_bytes + exit_bytes + 1 + (table.format >> 1 & 7);
        size_t n_bytes = MIN(table.n_entries, SAFEPOINTS_MAX) * entry_bytes;
        _cleanup_free_ uint8_t *entries = malloc(n_bytes + 1);

        r = entries ? target_read(reading->target, address + sizeof(table), entries, n_bytes) : -ENOMEM;
        for (size_t at = 0; r >= 0 && at < n_bytes && *ret == 0; at += entry_bytes)
                if (little_endian(entries + at, pc_bytes) == offset ||
                    little_endian(entries + at + pc_bytes + exit_bytes, pc_bytes) == offset + 1)
                        *ret = little_endian(entries + at + pc_bytes, exit_bytes);
        return r;
}

int v8_translation_read(struct v8_reading *reading, const struct v8_object *code, const struct v8_object *data,
                        uint32_t offset, struct v8_translated_frame ret[static V8_INLINED_MAX])
{
        _cleanup_(v8_bytes_done) struct v8_bytes translations = { 0 };
        uint64_t start = 0;
        uint32_t exit;

        int r = find_exit(reading, code, offset, &exit);
        if (r < 0 || exit == 0)
                return r;

        uint64_t field =
                v8_data_offset(reading, V8_DATA_FIRST_EXIT) + (uint64_t)(exit - 1) * EXIT_BYTES + EXIT_TRANSLATION;
        r = v8_array_item(reading, data, (uint32_t)((field - V8_ARRAY_ITEMS) / 8), &start);
        r = r ?: v8_bytes_read(reading, data, DATA_TRANSLATIONS, &translations);
        return r ?: decode(reading->v8->version->translation_opcodes, translations, v8_smi(start), ret);
}
