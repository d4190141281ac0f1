/* Which version a process runs, and where that has its fields. The offsets are the same with each libc on both
 * architectures, and in each release of a minor version. */
#include "python.h"

#define OBJECT_BYTES 16U
#define RELEASE_CANDIDATE 0xcU

/* What the headers of these versions give. The head of the interpreters is an offset in _PyRuntime here. */
static const struct python_layout fixed_layouts[] = {
        /* clang-format off */
        { .minor_version = 9, .interpreters_head = 32, .interpreter_threads = 8,
          .thread_id = 176, .thread_frame = 24,
          .frame_bytes = 108, .frame_previous = 24, .frame_code = 32, .frame_globals = 48, .frame_instruction = 104,
          .frame_state = 116, .frame_executing = 1,
          .code_bytes = 176, .code_file = 104, .code_name = 112, .code_lines = 120, .code_first_line = 40,
          .ascii_bytes = 48, .unicode_bytes = 72 },
        { .minor_version = 10, .interpreters_head = 32, .interpreter_threads = 8,
          .thread_id = 176, .thread_frame = 24, .thread_cframe = 48,
          .frame_bytes = 100, .frame_previous = 24, .frame_code = 32, .frame_globals = 48, .frame_instruction = 96,
          .frame_state = 108, .frame_executing = 0,
          .code_bytes = 176, .code_file = 104, .code_name = 112, .code_lines = 120, .code_first_line = 40,
          .ascii_bytes = 48, .unicode_bytes = 72 },
        { .minor_version = 11, .interpreters_head = 40, .interpreter_threads = 16,
          .thread_id = 152, .thread_cframe = 56, .cframe_frame = 8, .cframe_previous = 16,
          .frame_bytes = 64, .frame_previous = 48, .frame_code = 32, .frame_globals = 8, .frame_instruction = 56,
          .code_bytes = 184, .code_file = 112, .code_name = 128, .code_lines = 136, .code_first_line = 72,
          .ascii_bytes = 48, .unicode_bytes = 72 },
        { .minor_version = 12, .interpreters_head = 40, .interpreter_threads = 72,
          .thread_id = 136, .thread_cframe = 56, .cframe_frame = 0, .cframe_previous = 8,
          .frame_bytes = 71, .frame_previous = 8, .frame_code = 0, .frame_globals = 24, .frame_instruction = 56,
          .frame_owner = 70,
          .code_bytes = 192, .code_file = 112, .code_name = 128, .code_lines = 136, .code_first_line = 68,
          .ascii_bytes = 40, .unicode_bytes = 56 },
        /* clang-format on */
};

/* Since 3.13, _PyRuntime starts with _Py_DebugOffsets. Each version has added to the middle of that, so these are
 * the places of its parts, in words. A version that is not listed cannot be read. */
static const struct debug_offsets_parts {
        uint8_t minor_version, thread, thread_id, frame, code, object;
} debug_offsets_parts[] = {
        { 13, .thread = 19, .thread_id = 24, .frame = 28, .code = 34, .object = 44 },
        { 14, .thread = 22, .thread_id = 27, .frame = 31, .code = 39, .object = 50 },
        { 15, .thread = 22, .thread_id = 30, .frame = 39, .code = 47, .object = 58 },
};

#define DEBUG_OFFSETS_WORDS 60U

static struct python_layout layout_from_offsets(const struct debug_offsets_parts *parts, const uint16_t *offsets)
{
        const uint16_t *thread = offsets + parts->thread, *frame = offsets + parts->frame;
        const uint16_t *code = offsets + parts->code, object_bytes = offsets[parts->object];
        bool is_free_threaded = offsets[2], has_tlbc = is_free_threaded && parts->minor_version >= 14;

        return (struct python_layout){
                .minor_version = parts->minor_version,
                .is_free_threaded = is_free_threaded,
                .object_bytes = object_bytes,
                .interpreters_head = offsets[5],
                .interpreter_next = offsets[8],
                .interpreter_threads = offsets[9],
                .thread_next = thread[2],
                .thread_interpreter = thread[3],
                .thread_frame = thread[4],
                .thread_base_frame = parts->minor_version >= 15 ? thread[5] : 0,
                .thread_id = offsets[parts->thread_id],
                .frame_previous = frame[1],
                .frame_code = frame[2],
                .frame_globals = (uint16_t)(frame[1] + 16), /* after f_funcobj */
                .frame_instruction = frame[3],
                .frame_bytes = frame[4], /* up to localsplus */
                .frame_owner = frame[5],
                .frame_tlbc = has_tlbc ? frame[7] : 0,
                .code_file = code[1],
                .code_name = code[3],
                .code_lines = code[4],
                .code_first_line = code[5],
                .code_bytes = code[9], /* up to the instructions */
                .code_tlbc = has_tlbc ? code[10] : 0,
                .ascii_bytes = (uint16_t)(object_bytes + 24),
                .unicode_bytes = (uint16_t)(object_bytes + 40),
                .unicode_kind_shift = has_tlbc ? 8 : 2,
        };
}

static int read_debug_offsets(struct target *target, uint64_t runtime, const struct debug_offsets_parts *parts,
                              struct python_layout *ret)
{
        uint64_t words[DEBUG_OFFSETS_WORDS];
        uint16_t offsets[DEBUG_OFFSETS_WORDS] = { 0 };

        if (target_read(target, runtime, words, sizeof(words)) < 0)
                return -EAGAIN;
        if (memcmp(words, "xdebugpy", 8) != 0)
                return -EPROTONOSUPPORT;
        for (size_t i = 0; i < DEBUG_OFFSETS_WORDS; i++)
                offsets[i] = (uint16_t)words[i];
        if (offsets[parts->object] != offsets[parts->object + 1] + 8)
                return -EPROTONOSUPPORT;
        *ret = layout_from_offsets(parts, offsets);
        return 0;
}

static int layout_of_version(struct target *target, uint64_t runtime, unsigned minor_version,
                             struct python_layout *ret)
{
        for (size_t i = 0; i < ELEMENTSOF(fixed_layouts); i++)
                if (fixed_layouts[i].minor_version == minor_version) {
                        *ret = fixed_layouts[i];
                        ret->object_bytes = OBJECT_BYTES;
                        ret->thread_next = 8;
                        ret->thread_interpreter = 16;
                        ret->unicode_kind_shift = 2;
                        return 0;
                }
        for (size_t i = 0; i < ELEMENTSOF(debug_offsets_parts); i++)
                if (debug_offsets_parts[i].minor_version == minor_version)
                        return read_debug_offsets(target, runtime, &debug_offsets_parts[i], ret);
        return -EPROTONOSUPPORT;
}

static bool exports(const struct runtime_binary *binary, const char *name)
{
        return runtime_binary_symbol(binary, name).address != 0;
}

/* Returns the minor version. Py_Version came with 3.11, so the two before are known by functions that they added.
 */
static int read_version(struct target *target, const struct runtime_binary *binary, struct attachment *ret)
{
        uint64_t address = runtime_binary_symbol(binary, "Py_Version").address;
        uint32_t hex;

        if (address == 0) {
                int minor = exports(binary, "Py_NewRef") ? 10 : exports(binary, "PyCMethod_New") ? 9 : 0;

                snprintf(ret->version, sizeof(ret->version), minor ? "3.%d" : "before 3.9", minor);
                return minor ?: -EPROTONOSUPPORT;
        }
        if (target_read(target, address, &hex, sizeof(hex)) < 0)
                return -EAGAIN;

        /* Structs still change between alphas and betas. */
        bool is_settled = (hex >> 4 & 0xf) >= RELEASE_CANDIDATE;

        snprintf(ret->version, sizeof(ret->version), "%u.%u.%u%s", hex >> 24, hex >> 16 & 0xff, hex >> 8 & 0xff,
                 is_settled ? "" : " pre-release");
        return hex >> 24 == 3 && is_settled ? (int)(hex >> 16 & 0xff) : -EPROTONOSUPPORT;
}

/* The type of code objects has their size. That tells a build with other structs, such as one with Py_TRACE_REFS.
 */
static int check_code_type(struct target *target, const struct python_layout *layout)
{
        uint64_t code_bytes;

        if (target_read(target, layout->code_type + layout->object_bytes + 16, &code_bytes, sizeof(code_bytes)) < 0)
                return -EAGAIN;
        return code_bytes == layout->code_bytes ? 0 : -EPROTONOSUPPORT;
}

static bool fields_fit(const struct python_layout *layout)
{
        unsigned last_pointer = MAX(MAX(layout->code_file, layout->code_name), layout->code_lines);

        return layout->frame_bytes < PYTHON_STRUCT_MAX_BYTES && layout->code_bytes < PYTHON_STRUCT_MAX_BYTES &&
               layout->object_bytes >= OBJECT_BYTES && layout->object_bytes <= 2 * OBJECT_BYTES &&
               MAX(last_pointer, layout->code_first_line) + 8U <= layout->code_bytes;
}

int python_find_layout(struct target *target, const struct runtime_binary *binary, struct attachment *attachment,
                       struct python_layout *ret)
{
        uint64_t runtime = runtime_binary_symbol(binary, "_PyRuntime").address;
        struct python_layout layout;
        int r;

        r = read_version(target, binary, attachment);
        if (r < 0)
                return r;
        if (runtime == 0 || !exports(binary, "PyCode_Type"))
                return -EPROTONOSUPPORT;
        r = layout_of_version(target, runtime, (unsigned)r, &layout);
        if (r < 0)
                return r;
        if (!fields_fit(&layout))
                return -EPROTONOSUPPORT;
        layout.interpreters_head += runtime;
        layout.code_type = runtime_binary_symbol(binary, "PyCode_Type").address;

        /* Before there is an interpreter, the binary may not even have been relocated. */
        if (target_word(target, layout.interpreters_head) == 0)
                return -EAGAIN;
        r = check_code_type(target, &layout);
        if (r < 0)
                return r;
        layout.code_type_name = target_word(target, layout.code_type + layout.object_bytes + 8);
        if (layout.code_type_name == 0)
                return -EAGAIN;
        *ret = layout;
        return 0;
}
