/* The registers of one frame, the copy of the stack, and what a rule's locations make of them. */
#pragma once

#include "format.h"

#define WORD_BYTES 8U
#define BIT(n) (UINT64_C(1) << (n))

struct frame {
        uint64_t registers[UNWIND_REGISTERS_MAX], known;
        uint64_t cfa;
        bool has_cfa;

        const uint8_t *stack;
        uint64_t stack_start, stack_bytes;
        uint32_t n_operations; /* that the whole walk has spent on expressions */
        bool is_cut;           /* something was sought beyond the copy */
};

static inline bool frame_knows(const struct frame *frame, unsigned reg)
{
        return frame->known & BIT(reg);
}

static inline uint64_t displace(uint64_t address, int32_t offset)
{
        return address + (uint64_t)(int64_t)offset;
}

/* NULL unless all the bytes are in the copy. */
static inline const uint8_t *frame_stack_at(const struct frame *frame, uint64_t address, size_t n_bytes)
{
        uint64_t offset = address - frame->stack_start;

        return offset > frame->stack_bytes || n_bytes > frame->stack_bytes - offset ? NULL : frame->stack + offset;
}

static inline bool frame_read(struct frame *frame, uint64_t address, uint64_t *ret)
{
        const uint8_t *bytes = frame_stack_at(frame, address, WORD_BYTES);

        if (bytes)
                memcpy(ret, bytes, WORD_BYTES);
        frame->is_cut |= !bytes && address >= frame->stack_start;
        return bytes;
}

/* False if it needs what is not known, or is no valid expression. */
bool expression_evaluate(const struct unwind_table *table, uint32_t first, struct frame *frame, uint64_t *ret);

static inline bool frame_find(struct frame *frame, const struct unwind_table *table,
                              const struct location *location, uint64_t *ret)
{
        switch (location->kind) {
        case LOCATION_AT_CFA:
                return frame->has_cfa && frame_read(frame, displace(frame->cfa, location->offset), ret);
        case LOCATION_CFA:
                *ret = displace(frame->cfa, location->offset);
                return frame->has_cfa;
        case LOCATION_REGISTER:
                *ret = displace(frame->registers[location->source], location->offset);
                return frame_knows(frame, location->source);
        case LOCATION_AT_EXPRESSION:
        case LOCATION_EXPRESSION:
                return expression_evaluate(table, (uint32_t)location->offset, frame, ret) &&
                       (location->kind == LOCATION_EXPRESSION || frame_read(frame, *ret, ret));
        default:
                return false;
        }
}
