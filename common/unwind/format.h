/* An unwind table, in the writer's byte order: the header, the distinct rules, each row's file offset (ascending,
 * 32 bits), each row's rule (16 bits). A row lasts until the next one. Registers go by their DWARF numbers. */
#pragma once

#include <perfrec/unwind.h>

#define UNWIND_MAGIC UINT32_C(0x57555250)
#define UNWIND_VERSION 1
#define UNWIND_RULES_MAX (UINT16_MAX + 1U)
#define UNWIND_ROW_BYTES (sizeof(uint32_t) + sizeof(uint16_t))
#define UNWIND_REGISTERS_MAX 33U

struct unwind_header {
        uint32_t magic;
        uint16_t version, arch;
        uint32_t n_rules, n_rows;
};

/* The CFA, or canonical frame address, is the caller's stack pointer. */
enum rule_kind {
        RULE_NONE, /* the binary says nothing about this code */
        RULE_UNSUPPORTED,
        RULE_OUTERMOST,
        RULE_SIGNAL,   /* the kernel's signal frame is at the stack pointer */
        RULE_OFFSET,   /* CFA = register + offset */
        RULE_INDIRECT, /* CFA = *(register + offset) + operand, in a realigned stack */
        RULE_PLT,      /* CFA = register + offset, and 8 more from byte `operand` of each 16 */
        RULE_KIND_COUNT,
};

enum saved_how {
        SAVED_UNCHANGED,
        SAVED_LOST,
        SAVED_AT_CFA,      /* *(CFA + offset) */
        SAVED_AT_REGISTER, /* *(register + offset) */
        SAVED_IN_REGISTER,
        SAVED_HOW_COUNT,
};

/* What is followed from frame to frame. The dynamic linker's trampolines keep their CFA in the base register. */
enum {
        SLOT_RETURN,
        SLOT_FRAME,
        SLOT_BASE,
        SLOT_COUNT
};

struct saved_register {
        uint16_t how, reg;
        int32_t offset;
};

/* It has no padding, so rules compare as bytes. */
struct unwind_rule {
        uint8_t kind;
        uint8_t is_go; /* Go keeps frame pointers, and its rules mention neither them nor its changes of stack */
        uint16_t reg;
        int32_t offset, operand;
        struct saved_register saved[SLOT_COUNT];
};

struct register_names {
        uint16_t sp, pc, slots[SLOT_COUNT];
};

static inline struct register_names register_names(enum unwind_arch arch)
{
        if (arch == UNWIND_ARCH_X86_64)
                return (struct register_names){ .sp = 7, .pc = 16, .slots = { 16, 6, 3 } };
        return (struct register_names){ .sp = 31, .pc = 32, .slots = { 30, 29, 19 } };
}

/* NULL before the first row. */
const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint64_t file_offset);
