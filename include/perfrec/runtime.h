/* The runtimes whose frames are recorded in their own language, and how a file holds such a frame.
 *
 * A language frame is no machine code, so it gets an address that no process can map, made of its function's number
 * and its line. An MMAP2 record gives that range the build-id of a function table. Under that id the store has the
 * table, which only grows and which perfrec reads, and an ELF file that is made of it for perf. */
#pragma once

#include <endian.h>
#include <perfrec/build-id.h>
#include <perfrec/runtime-kind.h>

static const struct runtime_names {
        const char *name;
        const char *mapping_path; /* of its language's frames */
        const char *symbol;       /* a binary that exports this is the runtime */
} runtime_names[RUNTIME_KINDS] = {
        [RUNTIME_PYTHON] = { "CPython", "[python]", "_PyEval_EvalFrameDefault" },
        [RUNTIME_HOTSPOT] = { "HotSpot", "[java]", "gHotSpotVMStructs" },
        [RUNTIME_V8] = { "V8", "[javascript]", "v8dbg_HeapObjectTag" },
};

#define FUNCTIONS_MAX (1U << 17)
#define FUNCTION_LINES_MAX (1U << 23)
#define FUNCTION_NAME_MAX_BYTES 512U
#define FUNCTION_FILE_MAX_BYTES 1024U
#define FUNCTION_TABLE_MAX_BYTES (UINT64_C(8) << 20)

/* The mapping starts here, with a file offset of 0. */
#define LANGUAGE_FRAMES_START UINT64_C(0x0100000000000000)
#define LANGUAGE_FRAMES_END (LANGUAGE_FRAMES_START + UINT64_C(2) * FUNCTIONS_MAX * FUNCTION_LINES_MAX)

/* A line has two bytes and its frame the second, since readers look at the byte before a return address. Line 0 is
 * unknown. */
static inline uint64_t language_frame_address(uint32_t function, uint32_t line)
{
        return LANGUAGE_FRAMES_START + 2 * ((uint64_t)function * FUNCTION_LINES_MAX + line) + 1;
}

static inline bool address_is_language_frame(uint64_t address)
{
        return address >= LANGUAGE_FRAMES_START && address < LANGUAGE_FRAMES_END;
}

/* The second half of a function table's id: "perfrfun". */
#define FUNCTION_TABLE_MARK UINT64_C(0x706572667266756e)

static inline struct build_id function_table_id(uint64_t key)
{
        const uint64_t halves[] = { htobe64(key), htobe64(FUNCTION_TABLE_MARK) };

        return build_id_make(halves, sizeof(halves));
}

static inline bool build_id_is_function_table(const struct build_id *id)
{
        const struct build_id any = function_table_id(0);

        return id->size == any.size &&
               memcmp(id->bytes + sizeof(uint64_t), any.bytes + sizeof(uint64_t), sizeof(uint64_t)) == 0;
}

/* The stored table is a run of these, little-endian and not aligned. With a text, which is the name and the file,
 * each with its NUL, an entry adds the next function and says on which line it starts. Without one, it says that a
 * frame has had this line of this function. */
struct function_entry {
        uint32_t function, line, text_bytes;
};
