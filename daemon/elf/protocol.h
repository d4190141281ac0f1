/* What perfrecd and perfrecd-elf say to each other, over a SOCK_SEQPACKET socket on the helper's standard input.
 * The helper sends one reply when its sandbox is up, and then one for each request. Files travel as descriptors. */
#pragma once

#include <limits.h>
#include <perfrec/elf-copy.h>
#include <perfrec/segments.h>

/* An upgrade can put a newer helper under a running daemon. Raise this when an existing message changes. */
#define ELF_PROTOCOL_VERSION 7U

enum elf_fd {
        ELF_FD_INPUT,
        ELF_FD_OUTPUT, /* an empty file to fill */
        ELF_FD_DEBUG,
        ELF_FDS,
};

/* Where a helper has its input, if that was opened for it at its start. */
#define ELF_OWN_INPUT_FD 3

enum elf_request_kind {
        ELF_REQUEST_FILE_ID = 1,
        ELF_REQUEST_NOTES_ID, /* the input is a file of bare notes */
        ELF_REQUEST_VDSO_ID,  /* takes no input */
        ELF_REQUEST_NAMES,    /* may take a debug file */
        ELF_REQUEST_COPY,
        ELF_REQUEST_UNWIND_TABLE,
        ELF_REQUEST_VDSO_UNWIND_TABLE, /* takes no input */
        ELF_REQUEST_CRC,
        ELF_REQUEST_JIT_NAMES,      /* of the stored copy of a JIT's files; see jit_write_elf() */
        ELF_REQUEST_BUILD_ID,       /* as ELF_REQUEST_FILE_ID, but no id is made of the content */
        ELF_REQUEST_FUNCTION_NAMES, /* of a stored function table; see function_names_write_elf() */
};

struct elf_request {
        uint32_t kind;
        uint8_t fd_mask; /* which descriptors come with it, in their order */
        uint8_t has_own_input;
        uint8_t relinks;              /* for ELF_REQUEST_COPY: dwz's common file will be beside it */
        struct build_id id;           /* that an input which is turned into an output must have, or else -ESTALE */
        struct build_id output_id;    /* for ELF_REQUEST_NAMES; for ELF_REQUEST_COPY, if it is not the same */
        uint64_t max_bytes;           /* for ELF_REQUEST_COPY and ELF_REQUEST_CRC */
        char file_name[NAME_MAX + 1]; /* for names and copies: what functions without a symbol are named after */
};

struct elf_reply {
        uint32_t version;
        int32_t status; /* 0 or a negative errno; -EOPNOTSUPP for an unknown kind */
        struct build_id id;
        uint8_t needs_names; /* for ELF_REQUEST_COPY: the file of names says more than the copy */
        uint8_t padding;
        /* For ELF_REQUEST_FILE_ID. */
        uint8_t runtime;
        struct segments segments;
        struct elf_debug_facts debug;
        struct debug_links links;
        uint32_t crc; /* for ELF_REQUEST_CRC */
};
