/* What the files of V8's reader share. Objects are passed as V8 has them, with their tag. */
#pragma once

#include "layout.h"
#include "runtimes/reader/reader.h"

#include <perfrec/u64map.h>

struct v8_version {
        uint8_t major, minor;
        struct v8_offsets offsets;
        uint8_t shared_name;
        uint8_t bytecode_positions;
        uint8_t data_literals;
        uint16_t script_list;            /* about where it is among the isolate's roots */
        bool has_leading_positions;      /* a ScopeInfo has them before its variables */
        bool has_breakable_positions;    /* tables of source positions have a second flag */
        const char *bytecodes;           /* a letter for each; see bytecode_bytes() */
        const char *translation_opcodes; /* their numbers of operands, if Maglev has no table of positions */
};

#define V8_MAPS_REMEMBERED 32U

/* One process. A type that its version lacks is 0. */
struct v8 {
        const struct v8_version *version;
        struct v8_layout layout;
        uint16_t scope_info_type, bytecode_type, interpreter_data_type, weak_list_type;
        uint16_t byte_array_types[2], array_types[2], weak_array_types[2]; /* as versions differ */
        struct {
                uint64_t address;
                uint16_t type;
        } maps[V8_MAPS_REMEMBERED];
};

/* An isolate, as one thread has used it. */
struct v8_isolate {
        uint64_t script_list_root;
        uint64_t checked_ns;       /* the batch in which the thread was last found alive */
        uint32_t newest_script_id; /* of those in the samples so far */
};

/* While one frame is read. */
struct v8_reading {
        struct v8 *v8;
        struct target *target;
        struct chain *chain;
        uint64_t time_ns;
        const struct v8_raw_thread *thread;
        uint64_t heap, isolate_key;
        struct v8_isolate *isolate;
};

enum v8_cached {
        V8_CACHED_ISOLATE,
        V8_CACHED_SCRIPT,
        V8_CACHED_LINES,
        V8_CACHED_FUNCTION,
        V8_CACHED_BYTECODE,
        V8_CACHED_CODE,
        V8_CACHED_CALL,
};

/* No collision can make an entry pass for one of another kind. */
static inline uint64_t v8_key(enum v8_cached kind, uint64_t parent, uint32_t first, uint32_t second)
{
        const uint32_t values[] = { first, second };

        return hash_bytes(parent, values, sizeof(values)) << 3 | kind;
}

static inline uint32_t v8_smi(uint64_t word)
{
        return (uint32_t)(word >> 32);
}

/* version.c */

int v8_attach(void *state, struct target *target, const struct runtime_binary *binary, struct attachment *ret);

/* heap.c */

#define V8_OBJECT_WORDS 14U

/* The start of an object, and whatever follows a short one. */
struct v8_object {
        uint64_t address; /* without the tag */
        uint16_t type;
        uint64_t words[V8_OBJECT_WORDS];
};

static inline uint64_t v8_word(const struct v8_object *object, size_t offset)
{
        return object->words[offset / 8];
}

static inline uint32_t v8_word32(const struct v8_object *object, size_t offset)
{
        return (uint32_t)(v8_word(object, offset) >> offset % 8 * 8);
}

/* These return -ESTALE for what is not, or is no longer, an object of that type. The pointer may be weak. */
int v8_object_read_any(struct v8_reading *reading, uint64_t pointer, struct v8_object *ret);
int v8_object_read(struct v8_reading *reading, uint64_t pointer, uint16_t type, struct v8_object *ret);
int v8_array_read(struct v8_reading *reading, uint64_t pointer, const uint16_t types[2], struct v8_object *ret);
int v8_array_item(struct v8_reading *reading, const struct v8_object *array, uint32_t index, uint64_t *ret);

struct v8_bytes {
        uint8_t *data; /* the caller's to free */
        size_t size, at;
};

static inline void v8_bytes_done(struct v8_bytes *bytes)
{
        free(bytes->data);
}

/* The byte array that this field of the object points at. */
int v8_bytes_read(struct v8_reading *reading, const struct v8_object *holder, size_t offset, struct v8_bytes *ret);
/* Seven bits in each byte. False at the end. */
bool v8_bytes_next(struct v8_bytes *bytes, uint64_t *ret);

/* Returns how many UTF-16 units there were from the start on, up to the maximum. -ENODATA if it is no string, or
 * one whose characters only its embedder can find. */
int v8_string_read(struct v8_reading *reading, uint64_t pointer, uint32_t start, uint16_t *units,
                   uint32_t max_units);

/* script.c */

/* Makes the reading one of the frame's isolate. */
int v8_isolate_enter(struct v8_reading *reading, const struct v8_raw_frame *frame);
/* Both are found from the isolate's roots, so they are alive, and so is all that they point at. */
int v8_script_find(struct v8_reading *reading, struct v8_script_id id, struct v8_object *ret);
int v8_shared_find(struct v8_reading *reading, const struct v8_object *script, uint32_t function_id,
                   struct v8_object *ret);
/* 0 if the source is not to be had. */
int v8_script_line(struct v8_reading *reading, struct v8_script_id id, uint32_t position, uint32_t *ret);

/* function.c */

struct v8_function_id {
        struct v8_script_id script;
        uint32_t id;
};

struct v8_function {
        struct v8_function_id id;
        uint64_t key;
        uint32_t number;
        uint32_t start, end; /* positions in the source */
};

#define V8_NO_POSITION UINT32_MAX

/* NULL if it cannot be read. */
const struct v8_function *v8_function_get(struct v8_reading *reading, struct v8_function_id id);
int v8_function_identify(struct v8_reading *reading, uint64_t pointer, struct v8_function_id *ret);
/* An unknown frame for NULL. */
void v8_function_add_frame(struct v8_reading *reading, const struct v8_function *function, uint32_t position);

/* positions.c */

/* From this offset in the code on. */
struct v8_row {
        uint32_t offset, position;
        uint32_t inlining; /* counted from 1; 0 in the function itself */
};

struct v8_row v8_row_unpack(uint64_t source_position);
/* Returns their number. Without room for rows, it only counts them. */
size_t v8_rows_decode(const struct v8_version *version, struct v8_bytes table, struct v8_row *rows);
/* One without a position if there is none. */
struct v8_row v8_rows_find(const struct v8_row *rows, size_t n_rows, uint32_t offset);
uint32_t v8_bytecode_position(struct v8_reading *reading, const struct v8_function *function, uint32_t offset);
uint32_t v8_baseline_position(struct v8_reading *reading, const struct v8_function *function,
                              const struct v8_raw_frame *frame, uint32_t offset);
/* -ESTALE unless it is still the frame's. */
int v8_code_read(struct v8_reading *reading, uint64_t pointer, const struct v8_raw_frame *frame,
                 struct v8_object *ret);

/* optimized.c */

/* In the deoptimization data, counted from the optimisation's id. */
enum {
        V8_DATA_INLININGS = 2,
        V8_DATA_EXITS_START,
        V8_DATA_FIRST_EXIT = 6
};

static inline size_t v8_data_offset(const struct v8_reading *reading, unsigned field)
{
        return reading->v8->layout.offsets.data_optimization_id + 8U * field;
}

/* Adds the function and those that are inlined at the frame's place. */
void v8_optimized_add_frames(struct v8_reading *reading, const struct v8_function *function,
                             const struct v8_raw_frame *frame, bool is_sampled);

/* translation.c */

#define V8_INLINED_MAX 32U

struct v8_translated_frame {
        uint32_t literal, bytecode_offset;
};

/* The interpreter's frames that would take the place of Maglev's at this return address, outermost first. Returns
 * their number, which is 0 if the call cannot deoptimise. */
int v8_translation_read(struct v8_reading *reading, const struct v8_object *code, const struct v8_object *data,
                        uint32_t offset, struct v8_translated_frame ret[static V8_INLINED_MAX]);
