/* What perfrecd and perfrecd-elf say to each other, over a SOCK_SEQPACKET socket on the helper's standard input.
 * The helper sends one reply when its sandbox is up, and then one for each request. Files travel as descriptors. */
#pragma once

#include <perfrec/elf-copy.h>
#include <perfrec/segments.h>

/* An upgrade can put a newer helper under a running daemon. Raise this when an existing message changes. */
#define ELF_PROTOCOL_VERSION 3U

/* An input and an output. */
#define ELF_REQUEST_FDS_MAX 2U

enum elf_request_kind {
        ELF_REQUEST_FILE_ID = 1,           /* takes an ELF file */
        ELF_REQUEST_NOTES_ID = 2,          /* takes a file of bare notes */
        ELF_REQUEST_VDSO_ID = 3,           /* takes nothing */
        ELF_REQUEST_COPY = 4,              /* takes an ELF file, and an empty file to fill */
        ELF_REQUEST_DEBUG_FACTS = 5,       /* takes an ELF file */
        ELF_REQUEST_UNWIND_TABLE = 6,      /* takes an ELF file, and an empty file to fill */
        ELF_REQUEST_VDSO_UNWIND_TABLE = 7, /* takes an empty file to fill */
};

struct elf_request {
        uint32_t kind;
        /* For ELF_REQUEST_COPY; the id also for ELF_REQUEST_UNWIND_TABLE. */
        struct build_id id;
        uint8_t with_dwarf, padding[6];
        uint64_t max_bytes;
};

struct elf_reply {
        uint32_t version;
        int32_t status; /* 0 or a negative errno; -EOPNOTSUPP for an unknown kind */
        struct build_id id;
        uint8_t padding[3];
        struct segments segments;     /* for ELF_REQUEST_FILE_ID */
        struct elf_debug_facts debug; /* for ELF_REQUEST_DEBUG_FACTS */
};
