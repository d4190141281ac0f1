/* What snapshot.c writes and unwind-judge.c reads. The stack's bytes follow each. */
#pragma once

#include <stdint.h>

#define SNAPSHOT_STACK_MAX_BYTES 65528U

struct stack_snapshot {
        uint64_t registers[33]; /* in the order of a sample */
        uint64_t sp, fp, stack_bytes;
};
