/* What a runtime's reader was given of one process: a run of records, which are not aligned. */
#pragma once

#include "runtimes/reader/target.h"

enum record_kind {
        RECORD_ATTACH, /* the value is the address of the runtime's binary */
        RECORD_MEMORY, /* the value is the address of the bytes */
        RECORD_SAMPLE, /* the value is the batch's time, and the bytes are a struct frames_sample */
};

/* Its bytes follow. */
struct record_head {
        uint32_t kind, n_bytes;
        uint64_t value;
};

/* Has this runtime's reader attach and read, with the transcript in the place of a process. */
int transcript_replay(enum runtime_kind runtime, const uint8_t *data, size_t n_bytes);
