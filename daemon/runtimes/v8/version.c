/* The versions of V8 that can be read, and what each says of itself in its v8dbg_ symbols. */
#include "v8.h"

#include <stdio.h>

/* A version is added after its objects have been compared with these numbers. The letters are made from
 * Bytecodes::kBytecodeSizes and the digits from TranslationOpcodeOperandCount(), which few builds export. */
/* clang-format off */
static const struct v8_version versions[] = {
        /* Node.js 18 */
        { 10, 2, { 0, 16, 24, 32, 52, 16, 24, 48, 40, 56, 0, 3 }, 16, 32, 32, 6376,
          .bytecodes = "aaaaabcdeopbabaaaaabddbbbcbbbaaagcccdbbddbddhddcccdddddjbccccccccccccccccccccccc"
                       "cbbbbaaabbbeedefecdeeopiieeccccccccbbbbaiiabiaicibccccaaacbbbbbbbbbbbbbbbbbbbbbb"
                       "dbccebaaaabaabdeddabbaaaaaaaaaaaaaaaaa" },
        /* Node.js 20 */
        { 11, 3, { 0, 16, 24, 32, 52, 16, 24, 48, 56, 56, 0, 3 }, 16, 32, 32, 6944,
          .bytecodes = "aaaaabcdeopbabaaaaabddbbbcbbbaaagcccdbbddbddhddcccdddjdjcccccccccccccccccccccccc"
                       "bbbbaaabbbdeedefecdeeopiieeccccccccbbbbaoiabiaicibccccaaadbbbbbbbbbbbbbbbbbbbbbb"
                       "dbccebaaaabaabdeddabbaaaaaaaaaaaaaaaaa" },
        /* Node.js 22 */
        { 12, 4, { 8, 24, 32, 32, 52, 8, 16, 48, 52, 56, 0, 3 }, 16, 24, 32, 7280,
          .bytecodes = "aaaaabcdeopbabaaaaabddbbbcbbbaaagcccdbdbbddbddhddceccdddjdjccccccccccccccccccccc"
                       "cccbbbbaaabbbdeedefecdeeopiieecccccccccabbbaaoiabiaicibccccaaadbbbbbbbbbbbbbbbbb"
                       "bbbbbdbccebaaaabaabdeddabbaaaaaaaaaaaaaaaaa" },
        /* Node.js 24 */
        { 13, 6, { 8, 64, 32, 40, 60, 8, 16, 52, 56, 64, 1, 3 }, 24, 24, 40, 9544,
          .has_leading_positions = true,
          .translation_opcodes = "643321343331003311101111111111111111101111121",
          .bytecodes = "aaaaabcdeopbabaaaaabdddbbbbcbbbaaagcccdbdbbdddbdddhddceccdddjdjccccccccccccccccc"
                       "cccccccbbbbaabbbbdeedefecdeeopiieecccccccccabbbaaoiabiaicibccccaaadbbbbbbbbbbdbb"
                       "bbbbbbbbbbddbcebaaaabaabdeddabbaaaaaaaaaaaaaaaaa" },
        /* Node.js 25 */
        { 14, 1, { 8, 64, 32, 40, 60, 8, 16, 52, 56, 64, 1, 3 }, 24, 24, 40, 9648,
          .has_leading_positions = true, .has_breakable_positions = true,
          .bytecodes = "aaaaabcdeopbabaaaaabdddbbbbcbbbaaagcccdbdbbdddbdddhddceccdddjdjbcccccccccccciccc"
                       "cccccccccbbbbaabbbbdeedefecdeeopiieecccccccccabbbaaoiabiaicibcccccaaadbbbbbbbbbb"
                       "dbbbbbbbbbbbbddbcebdaaaabaabdeddabbaaaaaaaaaaaaaaaaa" },
        /* Node.js 26 */
        { 14, 6, { 8, 64, 32, 40, 60, 8, 16, 52, 56, 64, 1, 4 }, 24, 24, 40, 9736,
          .has_leading_positions = true, .has_breakable_positions = true,
          .bytecodes = "aaaaabcdeopbabaaaaabdddbbbbcbbbaaagcccdbdbbdddbdddhddceccdddjdjccccccccccccciccc"
                       "cccccccccbbbbaabbbbdeedefecdeeopiieecnnnnnnccabbbaaoiabiaicibcccccaaadbbbbbbbbbb"
                       "dbbbbbbbbbbbbddbcebeaaaabaabdeddabgaaaaaaaaaaaaaaaaa" },
};
/* clang-format on */

struct symbols {
        struct target *target;
        const struct runtime_binary *binary;
        bool has_failed;
};

/* 0 if there is no such symbol. */
static uint16_t read_number(struct symbols *symbols, const char *prefix, const char *name)
{
        char full_name[128];
        uint32_t value = 0;

        snprintf(full_name, sizeof(full_name), "%s%s", prefix, name);
        uint64_t address = runtime_binary_symbol(symbols->binary, full_name).address;
        if (address != 0 && target_read(symbols->target, address, &value, sizeof(value)) < 0)
                symbols->has_failed = true;
        return (uint16_t)value;
}

static uint16_t optional(struct symbols *symbols, const char *name)
{
        return read_number(symbols, "v8dbg_", name);
}

static uint16_t required(struct symbols *symbols, const char *name)
{
        uint16_t value = optional(symbols, name);

        symbols->has_failed |= value == 0;
        return value;
}

static void read_types(struct symbols *symbols, struct v8 *v8)
{
        struct v8_layout *layout = &v8->layout;

        layout->function_type = required(symbols, "type_JSFunction__JS_FUNCTION_TYPE");
        layout->shared_type = required(symbols, "type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE");
        layout->script_type = required(symbols, "type_Script__SCRIPT_TYPE");
        layout->debug_info_type = required(symbols, "type_DebugInfo__DEBUG_INFO_TYPE");
        layout->code_type = required(symbols, "type_Code__CODE_TYPE");
        layout->stream_type =
                optional(symbols, "type_InstructionStream__INSTRUCTION_STREAM_TYPE") ?: layout->code_type;
        layout->first_context_type = required(symbols, "FirstContextType");
        layout->n_context_types = (uint16_t)(required(symbols, "LastContextType") + 1 - layout->first_context_type);
        v8->scope_info_type = required(symbols, "type_ScopeInfo__SCOPE_INFO_TYPE");
        v8->bytecode_type = required(symbols, "type_BytecodeArray__BYTECODE_ARRAY_TYPE");
        v8->interpreter_data_type = required(symbols, "type_InterpreterData__INTERPRETER_DATA_TYPE");
        v8->weak_list_type = required(symbols, "type_WeakArrayList__WEAK_ARRAY_LIST_TYPE");
        v8->byte_array_types[0] = required(symbols, "type_ByteArray__BYTE_ARRAY_TYPE");
        v8->byte_array_types[1] = optional(symbols, "type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE");
        v8->array_types[0] = optional(symbols, "type_TrustedFixedArray__TRUSTED_FIXED_ARRAY_TYPE")
                                     ?: required(symbols, "type_FixedArray__FIXED_ARRAY_TYPE");
        v8->array_types[1] = optional(symbols, "type_ProtectedFixedArray__PROTECTED_FIXED_ARRAY_TYPE");
        v8->weak_array_types[0] = required(symbols, "type_WeakFixedArray__WEAK_FIXED_ARRAY_TYPE");
        v8->weak_array_types[1] = optional(symbols, "type_TrustedWeakFixedArray__TRUSTED_WEAK_FIXED_ARRAY_TYPE");
}

static void read_frame_layout(struct symbols *symbols, struct v8_layout *layout)
{
        static const char *const exit_frames[] = {
                "ExitFrame",
                "BuiltinExitFrame",
                "ApiCallbackExitFrame",
                "ApiConstructExitFrame",
                "ApiAccessorExitFrame",
                "ApiNamedAccessorExitFrame",
                "ApiIndexedAccessorExitFrame",
        };
        const enum unwind_arch arch = UNWIND_ARCH_NATIVE;
        bool is_x86 = arch == UNWIND_ARCH_X86_64;

        for (size_t i = 0; i < ELEMENTSOF(exit_frames); i++)
                layout->exit_frames |= UINT64_C(1) << read_number(symbols, "v8dbg_frametype_", exit_frames[i]) % 64;
        layout->exit_frames &= ~UINT64_C(1);
        layout->entry_frame = required(symbols, "frametype_EntryFrame");
        layout->construct_entry_frame = required(symbols, "frametype_ConstructEntryFrame");
        layout->wasm_frame = optional(symbols, "frametype_WasmFrame") ?: UINT16_MAX;
        layout->baseline_kind = required(symbols, "CodeKindBaseline");
        layout->bytecode_header_bytes = required(symbols, "class_BytecodeArray__data__uintptr_t");
        layout->stream_header_bytes =
                required(symbols, layout->stream_type == layout->code_type
                                          ? "class_Code__instruction_start__uintptr_t"
                                          : "class_InstructionStream__instruction_start__uintptr_t");

        layout->next_exit_frame = is_x86 ? 64 : 24;
        layout->function_register = is_x86 ? 5 : 1;
        layout->bytecode_register = is_x86 ? 12 : 20;
        layout->bytecode_offset_register = is_x86 ? 9 : 19;
        layout->link_register = is_x86 ? 0 : 30;
}

int v8_attach(void *state, struct target *target, const struct runtime_binary *binary, struct attachment *ret)
{
        struct symbols symbols = { .target = target, .binary = binary };
        struct runtime_symbol text = runtime_binary_text(binary);
        struct v8 *v8 = state;

        unsigned major = read_number(&symbols, "_ZN2v88internal7Version", "6major_E");
        unsigned minor = read_number(&symbols, "_ZN2v88internal7Version", "6minor_E");
        /* The sandbox needs compressed pointers too. */
        bool is_compressed = optional(&symbols, "TaggedSize") == 4;
        if (symbols.has_failed)
                return -EAGAIN;
        snprintf(ret->version, sizeof(ret->version), "%u.%u%s", major, minor, is_compressed ? " compressed" : "");

        for (size_t i = 0; i < ELEMENTSOF(versions); i++)
                if (versions[i].major == major && versions[i].minor == minor)
                        v8->version = &versions[i];
        if (!v8->version || required(&symbols, "TaggedSize") != 8 || required(&symbols, "SmiShiftSize") != 31)
                return -EPROTONOSUPPORT;

        v8->layout.text_start = text.address;
        v8->layout.text_bytes = text.n_bytes;
        v8->layout.offsets = v8->version->offsets;
        read_types(&symbols, v8);
        read_frame_layout(&symbols, &v8->layout);
        if (symbols.has_failed)
                return -EPROTONOSUPPORT;

        memcpy(ret->layout, &v8->layout, sizeof(v8->layout));
        ret->has_layout = true;
        return 0;
}
