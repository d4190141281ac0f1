/* HotSpot describes its own structures for debuggers, and all of its frames are on the native stack. So a sample's
 * copy of the stack and a later look at the code cache give its Java frames. */
#pragma once

#include "runtimes/reader/reader.h"

#define WORD_BYTES UINT64_C(8)
#define IS_X86 (UNWIND_ARCH_NATIVE != UNWIND_ARCH_AARCH64)
#define CODE_HEAPS_MAX 4U
/* Of a CodeBlob, a Method and the like, no field that is read lies further in. */
#define OBJECT_MAX_BYTES 512U

/* layout.c: where things are in this VM. */

enum field {
        VM_MAJOR,
        VM_MINOR,
        VM_SECURITY,
        CALL_STUB_RETURN,
        INTERPRETER_CODE,
        PERF_MEMORY,
        CACHE_HEAP,
        CACHE_HEAPS,
        STATIC_FIELDS,
        QUEUE_BUFFER = STATIC_FIELDS,
        QUEUE_LIMIT,
        QUEUE_END,
        LIST_LENGTH,
        LIST_DATA,
        HEAP_MEMORY,
        HEAP_SEGMENT_MAP,
        HEAP_SEGMENT_SHIFT,
        SPACE_START,
        SPACE_END,
        BLOCK_SIZE,
        BLOCK_USED,
        BLOB_NAME,
        BLOB_BYTES,
        BLOB_FRAME_WORDS,
        BLOB_FRAME_COMPLETE,
        BLOB_CODE,
        BLOB_DATA,
        BLOB_MUTABLE_DATA,
        BLOB_RELOCATION_BYTES,
        NMETHOD_SIZE,
        NMETHOD_METHOD,
        NMETHOD_ID,
        NMETHOD_ENTRY,
        NMETHOD_DEOPT,
        NMETHOD_DEOPT_HANDLE,
        NMETHOD_ORIGINAL_PC,
        NMETHOD_METADATA,
        NMETHOD_SCOPES,
        NMETHOD_PCS,
        NMETHOD_DEPENDENCIES,
        NMETHOD_IMMUTABLE_DATA,
        METHOD_CONST,
        CONST_SIZE,
        CONST_POOL,
        CONST_WORDS,
        CONST_FLAGS,
        CONST_CODE_BYTES,
        CONST_NAME,
        POOL_SIZE,
        POOL_TAGS,
        POOL_CACHE,
        POOL_HOLDER,
        POOL_LENGTH,
        POOL_SOURCE,
        CLASS_NAME,
        CLASS_POOL,
        CLASS_SOURCE,
        BYTE_ARRAY_DATA,
        SYMBOL_LENGTH,
        SYMBOL_BODY,
        FIELDS,
};

struct place {
        uint64_t at;     /* a field's offset, a static field's address, or a type's size */
        uint8_t n_bytes; /* 0 if this VM does not have it */
        bool is_signed;
};

struct range {
        uint64_t start, end;
};

static inline bool range_has(struct range range, uint64_t address)
{
        return address >= range.start && address < range.end;
}

struct code_heap {
        uint64_t address, segment_map;
        struct range range;
        unsigned segment_shift;
        bool has_nmethods; /* a segmented code cache keeps its stubs apart */
};

struct layout {
        unsigned version;
        struct place places[FIELDS];
        struct range text, constants; /* of libjvm, which has its constants between its code and its variables */
        struct range code, interpreter;
        uint64_t call_stub_return;
        struct code_heap heaps[CODE_HEAPS_MAX];
        size_t n_heaps;
};

int layout_read(struct layout *layout, struct target *target, const struct runtime_binary *binary,
                char version[static RUNTIME_VERSION_BYTES]);
/* From a copy of an object's first OBJECT_MAX_BYTES, or of as many as hold the field. */
uint64_t field_get(const struct layout *layout, enum field field, const uint8_t *object);
/* A static field's object is 0. Returns 0 if it cannot be read. */
uint64_t field_read(const struct layout *layout, struct target *target, enum field field, uint64_t object);

/* history.c: whether what is in memory now was there when a sample was taken. */

enum counter {
        COUNTER_UNLOADED_CLASSES,
        COUNTER_COMPILATIONS,
        COUNTER_COMPILED_BYTES,
        COUNTERS,
};

struct code_usage {
        uint64_t n_compilations, compiled_bytes, used_bytes, free_bytes[CODE_HEAPS_MAX];
};

struct compile_mark {
        uint64_t id, time_ns;
};

struct history {
        uint64_t batch_ns;
        uint64_t counters[COUNTERS]; /* their addresses, or 0 */
        uint32_t n_counters_seen;

        uint64_t n_unloaded;
        uint64_t unloaded_ns; /* no class is known to have been unloaded since */

        struct code_usage usage, usage_before; /* the latest, and the last of the batch before */
        uint64_t code_epoch;                   /* while it stays the same, so does the code cache */
        uint64_t sign_ns;                      /* the batch with the last sign that code was freed */
        uint64_t freed_ns;                     /* no code seems to have been freed since */
        uint64_t highest_id;
        struct compile_mark marks[2]; /* what that was a while ago, the older one first */
};

struct vm {
        struct layout layout;
        struct history history;
        uint64_t blob_hints[2048]; /* by address, the start of the blob that was last found there */
        /* These hold for one sample. */
        struct target *target;
        struct chain *chain;
        uint64_t sample_ns;
};

void history_begin_sample(struct vm *vm);
/* For a class or code that has just been read for the first time: since when it can be taken to have been there. */
uint64_t history_class_since_ns(struct vm *vm);
uint64_t history_code_since_ns(struct vm *vm, uint64_t compile_id);
/* Code that was there at that time has gone. */
void history_note_gone(struct vm *vm, uint64_t seen_ns);

/* The low bits of a key in the cache. The rest is an address. */
enum cached {
        CACHED_METHOD,
        CACHED_BLOB,
        CACHED_PCS,
        CACHED_SITE,
};

static inline uint64_t cache_key(enum cached kind, uint64_t address)
{
        return address << 2 | kind;
}

/* methods.c: names and lines. */

struct java_frame {
        uint32_t function, line;
};

struct method {
        uint64_t identity; /* a hash of its names and their addresses */
        uint64_t since_ns; /* it has been at this address since then */
        uint64_t alive_ns; /* it is known to have been in use then */
        uint64_t batch_ns; /* in which it was read */
        bool is_named;     /* it has been added as a function */
        uint64_t bytecodes, pool_cache;
        uint32_t n_bytecodes, function, n_lines;
        struct method_line {
                uint16_t bci, line;
        } lines[];
};

/* The Method that was running at this address when the sample was taken, or else NULL. */
const struct method *method_find_interpreted(struct vm *vm, uint64_t address);
/* One of an nmethod that is still there, and has been since that time. Both last until the next call of either. */
const struct method *method_find_compiled(struct vm *vm, uint64_t address, uint64_t since_ns);
struct java_frame method_frame(const struct method *method, uint64_t bci);

/* HotSpot's CompressedReadStream. */
struct compressed_stream {
        const uint8_t *bytes;
        size_t n_bytes;
        unsigned version;
};

/* Past the end, it gives zeroes. */
uint32_t compressed_stream_read(struct compressed_stream *stream);

/* instructions.c: what only the machine code tells. */

#define CALLEE_UNKNOWN UINT64_MAX

struct call {
        uint64_t callee;       /* 0 if there is no call, CALLEE_UNKNOWN if it is indirect */
        uint32_t pushed_bytes; /* below the frame, as by a collector's barrier that saves registers */
};

int call_before(struct target *target, uint64_t return_address, struct call *ret);

/* Whether a callee has just returned to the interpreter, which has yet to restore its stack pointer. */
bool is_return_entry(struct target *target, uint64_t pc);

/* Where the caller's registers are while a frame is not whole, in bytes above the stack pointer. */
#define IN_REGISTER UINT32_MAX
struct partial_frame {
        uint32_t n_bytes, pc_offset, fp_offset;
};

struct blob;

/* 1 in a prologue or an epilogue, and 0 elsewhere. */
int partial_frame_at(struct target *target, const struct blob *blob, uint64_t pc, struct partial_frame *ret);

/* code.c: what is at an address in the code cache. */

enum blob_kind {
        BLOB_COMPILED,
        BLOB_NATIVE_WRAPPER,
        BLOB_DISPATCH, /* jumps on without making a frame */
        BLOB_ADAPTER,  /* moves arguments between interpreted and compiled code */
        BLOB_UPCALL,   /* is called by native code */
        BLOB_LEAF,     /* is too, and makes no frame */
        BLOB_STUB,
};

struct blob {
        struct range range;
        uint64_t identity; /* a hash of its header, with an nmethod's compile id */
        uint64_t since_ns;
        uint64_t seen_ns, code_epoch; /* when it was last read */
        enum blob_kind kind;
        uint32_t frame_bytes;
        uint64_t name, code, frame_complete;
        /* The rest is an nmethod's. */
        uint64_t method, entry, deopt_handlers[2], original_pc_offset, metadata, scopes;
        struct range pcs;
};

/* What one address in generated code stands for. */
struct site {
        uint64_t blob_start, blob_identity, since_ns, code_epoch;
        struct call call;
        enum blob_kind kind;
        uint32_t frame_bytes;
        uint32_t original_pc_offset;
        bool is_deopt_handler; /* the true return address is in the frame, at that offset */
        bool has_scope;        /* the compiler has described this very address, as it does after each Java call */
        uint16_t n_frames;
        struct java_frame frames[]; /* innermost first */
};

bool blob_find(struct vm *vm, uint64_t pc, struct blob *ret);
/* For a return address. Both last until the next call of either. */
const struct site *site_find(struct vm *vm, uint64_t pc);
/* For an address at which the blob was interrupted. The start of its code gives its own method, and no line. */
const struct site *site_find_near(struct vm *vm, const struct blob *blob, uint64_t pc);
