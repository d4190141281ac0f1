/* A translation tells the deoptimiser which frames to make. It is a run of opcodes with their operands, where one
 * opcode stands for as many as it says at the same place in an earlier translation. */
#include "v8.h"

#define OPERANDS_MAX 9U
#define OPERATIONS_MAX 65536U
/* The opcodes start with the interpreter's frames and go on with those of builtins. */
#define INTERPRETED_OPCODES 2U
#define JAVASCRIPT_OPCODES 4U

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

int v8_translation_decode(const struct v8_version *version, struct v8_bytes own, size_t start,
                          struct v8_translated_frame ret[static V8_INLINED_MAX])
{
        const char *opcodes = version->translation_opcodes;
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
