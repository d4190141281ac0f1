/* Turns a sample's registers and stack bytes into a call chain, by tables made from each binary's call frame
 * information or Go's own table. Any build unwinds both architectures. Only 64-bit processes are understood. */
#pragma once

#include <perfrec/macro.h>

#define UNWIND_TABLE_MAX_BYTES ((size_t)64 * 1024 * 1024)

enum unwind_arch {
        UNWIND_ARCH_NONE,
        UNWIND_ARCH_X86_64,
        UNWIND_ARCH_AARCH64,
};

#if defined(__x86_64__)
#define UNWIND_ARCH_NATIVE UNWIND_ARCH_X86_64
#elif defined(__aarch64__)
#define UNWIND_ARCH_NATIVE UNWIND_ARCH_AARCH64
#else
#define UNWIND_ARCH_NATIVE UNWIND_ARCH_NONE
#endif

/* What goes into attr.sample_regs_user: the general registers and the instruction pointer. */
static inline uint64_t unwind_register_mask(enum unwind_arch arch)
{
        return arch == UNWIND_ARCH_X86_64 ? 0xff01ff : arch == UNWIND_ARCH_AARCH64 ? 0x1ffffffff : 0;
}

/* A checked view of a table's bytes. It owns nothing. */
struct unwind_table {
        enum unwind_arch arch;
        const struct unwind_header *header;
        const struct unwind_operation *operations;
        const uint32_t *rule_offsets;
        const struct unwind_block *blocks;
        const uint8_t *rules, *rows;
};

/* Checks untrusted bytes, which are aligned to 4, outlive the view and can no longer change. -EBADMSG if they are
 * no table, -EPROTONOSUPPORT if they are one of another version. */
int unwind_table_parse(const void *bytes, size_t n_bytes, struct unwind_table *ret);

enum unwind_place {
        UNWIND_PLACE_NO_CODE,  /* no executable mapping holds the address */
        UNWIND_PLACE_NO_TABLE, /* code without a table, such as a JIT's: frame pointers are followed */
        UNWIND_PLACE_TABLE,    /* both outputs are set */
};

/* Called for each frame. The file offset is address - mapping start + mapping offset. */
typedef enum unwind_place (*unwind_locate_fn)(void *userdata, uint64_t address,
                                              const struct unwind_table **ret_table, uint64_t *ret_file_offset);

/* One frame, for a caller that relates frames to data on the stack. A register that is not known is 0. */
struct unwind_frame {
        uint64_t pc, sp, fp;
        uint32_t is_interrupted; /* it was sampled or got a signal, so the pc is no return address */
        uint32_t has_table;      /* its binary has one, as generated code does not */
};

struct unwind_details {
        struct unwind_frame *frames; /* with as much room as there is for addresses */
        size_t count;
};

struct unwind_sample {
        enum unwind_arch arch;
        const uint64_t *registers; /* as the kernel writes them for unwind_register_mask(), after the ABI word */
        const void *stack;         /* starts at the stack pointer */
        size_t stack_bytes;        /* those really copied: dyn_size */
        const uint64_t *chain;     /* the kernel's entries after PERF_CONTEXT_USER; may be empty */
        size_t n_chain;
        const struct unwind_frame *from; /* NULL, or a caller at which to start in place of the registers */
        struct unwind_details *details;  /* NULL, or where to add each frame that is found */
};

enum unwind_outcome {
        UNWIND_COMPLETE,    /* it reached the entry point of its thread, goroutine or fiber */
        UNWIND_TRUNCATED,   /* the copy ended, and the kernel's chain could not be trusted to the end */
        UNWIND_NO_TABLE,    /* code that has neither a rule nor a frame pointer */
        UNWIND_BAD_RULE,    /* a rule that is invalid, or needs a register whose value is lost */
        UNWIND_BAD_ADDRESS, /* an address outside all code; as a return address, it is left out */
        UNWIND_TOO_DEEP,    /* there are more frames than room */
        UNWIND_OUTCOME_COUNT,
};

/* Follows user frames that stop short of the entry point. To other readers it is a context without frames. */
#define CHAIN_TRUNCATED PERF_CONTEXT_USER

/* Writes the sampled address, then the return addresses, as the kernel would: at least one frame, for which there
 * must be room. Before an address that a signal has interrupted comes PERF_CONTEXT_USER, which tells readers that
 * it is no return address. The frames hold whatever the outcome. Pure, and it allocates nothing. */
enum unwind_outcome unwind(const struct unwind_sample *sample, unwind_locate_fn locate, void *userdata,
                           uint64_t *frames, size_t max_frames, size_t *ret_n_frames);

/* The rest is the library "unwind_compiler", which parses ELF and stays out of the daemon. */

/* Fills an empty file, by pwrite(), with the table of an ELF file. Its debug file may be -1. -ENOEXEC if that is
 * not 64-bit ELF for one of the architectures, -ENODATA if it yields no rule, -EFBIG past UNWIND_TABLE_MAX_BYTES.
 */
int unwind_table_compile(int elf_fd, int debug_fd, int output_fd);
/* The same for the calling process's vdso. */
int unwind_table_compile_vdso(int output_fd);
