/* An unwind table, in the writer's byte order: the header and then five parts.
 *
 *   operations    of all expressions
 *   rule offsets  where each distinct rule is among the rules, in bytes
 *   rules         each with as many locations as it needs
 *   blocks        an index of the rows, ascending
 *   rows          for each run of code, its length and its rule's number, as ULEB128
 *
 * Registers go by their DWARF numbers. The CFA, or canonical frame address, is the caller's stack pointer. */
#pragma once

#include <perfrec/unwind.h>

#define UNWIND_MAGIC UINT32_C(0x57555250)
#define UNWIND_VERSION 2
#define UNWIND_REGISTERS_MAX 33U
#define UNWIND_BLOCK_ROWS 16U

struct unwind_header {
        uint32_t magic;
        uint16_t version, arch;
        uint32_t n_operations, n_rules, rules_bytes, n_blocks, rows_bytes;
};

struct unwind_block {
        uint32_t file_offset;
        uint32_t position; /* of its first row, in bytes */
};

/* A step of a stack machine. Codes below these are DWARF's DW_OP_ for arithmetic, comparisons, swap and rot. */
enum operation_code {
        OPERATION_END = 0x100,
        OPERATION_CONSTANT,
        OPERATION_LOW_HALF, /* shifts the top up, and puts the operand below it */
        OPERATION_REGISTER, /* plus the operand */
        OPERATION_CFA,
        OPERATION_PICK,
        OPERATION_READ,   /* so many bytes */
        OPERATION_BRANCH, /* by so many operations, unless the top is 0 */
};

struct unwind_operation {
        uint16_t code, reg;
        int32_t operand;
};

enum location_kind {
        LOCATION_UNCHANGED,
        LOCATION_LOST,
        LOCATION_AT_CFA,        /* *(CFA + offset) */
        LOCATION_CFA,           /* CFA + offset */
        LOCATION_REGISTER,      /* source + offset */
        LOCATION_AT_EXPRESSION, /* the offset is the number of its first operation */
        LOCATION_EXPRESSION,
        LOCATION_KINDS,
};

/* How a value of the caller is found. */
struct location {
        uint16_t kind;
        uint8_t source, target;
        int32_t offset;
};

enum rule_kind {
        RULE_NONE, /* nothing is known of this code, so the frame pointer is followed */
        RULE_OUTERMOST,
        RULE_SIGRETURN, /* the kernel's signal frame is at the stack pointer */
        RULE_DESCRIBED,
        RULE_KINDS,
};

enum rule_flags {
        RULE_INTERRUPTS = 1 << 0, /* the caller stands at any instruction, rather than after a call */
        /* Go always keeps frame pointers, but does not say from which instruction on. It also changes stacks. */
        RULE_GO = 1 << 1,
        RULE_YIELDS = 1 << 2, /* it has given up the goroutine that entered the system stack */
};

/* It has no padding, so rules compare as bytes. A register that it does not mention is unchanged. */
struct unwind_rule {
        uint8_t kind, flags;
        uint16_t n_others;
        struct location cfa, pc, fp;
        /* So many more locations follow, each with its target. */
};

static inline const struct location *rule_others(const struct unwind_rule *rule)
{
        return (const struct location *)(rule + 1);
}

/* x86-64 has no such register. Only a function that runtime.systemstack calls gives it a value: the file offset to
 * which that will return. */
#define REGISTER_GO_CALL 32U

struct register_names {
        uint8_t sp, pc, fp, link; /* x86-64 has no link register, and gives the pc for it */
};

static inline struct register_names register_names(enum unwind_arch arch)
{
        if (arch == UNWIND_ARCH_X86_64)
                return (struct register_names){ .sp = 7, .pc = 16, .fp = 6, .link = 16 };
        return (struct register_names){ .sp = 31, .pc = 32, .fp = 29, .link = 30 };
}

/* NULL outside all rows. The row's start tells it from others with the same rule. */
const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint64_t file_offset,
                                            uint32_t *ret_start);
