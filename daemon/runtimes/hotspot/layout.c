/* Reads the tables of vmStructs.cpp. They say nothing of how frames and debug information are encoded, so a release
 * that is newer than this reader is refused even if it has all the fields. */
#include "hotspot.h"

#define VERSION_NEWEST 25U
/* Until JDK 9, HotSpot had version numbers of its own. */
#define JDK_8_MAJOR 25U
#define ENTRIES_MAX 4096U
#define ENTRY_MAX_BYTES 64U
#define ENTRIES_PER_READ 32U
#define NAME_BYTES 48U

static const struct description {
        const char *type, *name; /* without a name, the type's size */
        enum field field;
        unsigned first, last; /* the versions that must have it; 0 for no limit */
} descriptions[] = {
        { "Abstract_VM_Version", "_vm_major_version", VM_MAJOR, 0, 0 },
        { "Abstract_VM_Version", "_vm_minor_version", VM_MINOR, 0, 0 },
        { "Abstract_VM_Version", "_vm_security_version", VM_SECURITY, 9, 0 },
        { "StubRoutines", "_call_stub_return_address", CALL_STUB_RETURN, 0, 0 },
        { "AbstractInterpreter", "_code", INTERPRETER_CODE, 0, 0 },
        { "StubQueue", "_stub_buffer", QUEUE_BUFFER, 0, 0 },
        { "StubQueue", "_buffer_limit", QUEUE_LIMIT, 0, 0 },
        { "StubQueue", "_queue_end", QUEUE_END, 0, 0 },
        { "PerfMemory", "_start", PERF_MEMORY, 0, 0 },
        { "CodeCache", "_heap", CACHE_HEAP, 0, 8 },
        { "CodeCache", "_heaps", CACHE_HEAPS, 9, 0 },
        { "GenericGrowableArray", "_len", LIST_LENGTH, 0, 0 },
        { "GrowableArrayBase", "_len", LIST_LENGTH, 0, 0 },
        { "GrowableArray<int>", "_data", LIST_DATA, 0, 0 },
        { "CodeHeap", "_memory", HEAP_MEMORY, 0, 0 },
        { "CodeHeap", "_segmap", HEAP_SEGMENT_MAP, 0, 0 },
        { "CodeHeap", "_log2_segment_size", HEAP_SEGMENT_SHIFT, 0, 0 },
        { "VirtualSpace", "_low_boundary", SPACE_START, 0, 0 },
        { "VirtualSpace", "_high_boundary", SPACE_END, 0, 0 },
        { "HeapBlock", NULL, BLOCK_SIZE, 0, 0 },
        { "HeapBlock::Header", "_used", BLOCK_USED, 0, 0 },
        { "CodeBlob", "_name", BLOB_NAME, 0, 0 },
        { "CodeBlob", "_size", BLOB_BYTES, 0, 0 },
        { "CodeBlob", "_frame_size", BLOB_FRAME_WORDS, 0, 0 },
        { "CodeBlob", "_frame_complete_offset", BLOB_FRAME_COMPLETE, 0, 0 },
        { "CodeBlob", "_code_begin", BLOB_CODE, 0, 0 },
        { "CodeBlob", "_code_offset", BLOB_CODE, 0, 0 },
        { "CodeBlob", "_data_offset", BLOB_DATA, 0, 0 },
        { "CodeBlob", "_mutable_data", BLOB_MUTABLE_DATA, 25, 0 },
        { "CodeBlob", "_relocation_size", BLOB_RELOCATION_BYTES, 25, 0 },
        { "nmethod", NULL, NMETHOD_SIZE, 0, 0 },
        { "nmethod", "_method", NMETHOD_METHOD, 0, 0 },
        { "CompiledMethod", "_method", NMETHOD_METHOD, 0, 0 },
        { "nmethod", "_compile_id", NMETHOD_ID, 0, 0 },
        { "nmethod", "_verified_entry_point", NMETHOD_ENTRY, 0, 0 },
        { "nmethod", "_verified_entry_offset", NMETHOD_ENTRY, 0, 0 },
        { "nmethod", "_deoptimize_offset", NMETHOD_DEOPT, 0, 0 },
        { "CompiledMethod", "_deopt_handler_begin", NMETHOD_DEOPT, 0, 0 },
        { "nmethod", "_deopt_handler_offset", NMETHOD_DEOPT, 0, 0 },
        { "nmethod", "_deoptimize_mh_offset", NMETHOD_DEOPT_HANDLE, 0, 0 },
        { "CompiledMethod", "_deopt_mh_handler_begin", NMETHOD_DEOPT_HANDLE, 0, 0 },
        { "nmethod", "_deopt_mh_handler_offset", NMETHOD_DEOPT_HANDLE, 0, 0 },
        { "nmethod", "_orig_pc_offset", NMETHOD_ORIGINAL_PC, 0, 0 },
        { "nmethod", "_metadata_offset", NMETHOD_METADATA, 0, 24 },
        { "nmethod", "_scopes_data_offset", NMETHOD_SCOPES, 0, 0 },
        { "CompiledMethod", "_scopes_data_begin", NMETHOD_SCOPES, 0, 0 },
        { "nmethod", "_scopes_pcs_offset", NMETHOD_PCS, 0, 0 },
        { "nmethod", "_dependencies_offset", NMETHOD_DEPENDENCIES, 0, 22 },
        { "nmethod", "_immutable_data", NMETHOD_IMMUTABLE_DATA, 23, 0 },
        { "Method", "_constMethod", METHOD_CONST, 0, 0 },
        { "ConstMethod", NULL, CONST_SIZE, 0, 0 },
        { "ConstMethod", "_constants", CONST_POOL, 0, 0 },
        { "ConstMethod", "_constMethod_size", CONST_WORDS, 0, 0 },
        { "ConstMethod", "_flags", CONST_FLAGS, 0, 0 },
        { "ConstMethod", "_flags._flags", CONST_FLAGS, 0, 0 },
        { "ConstMethod", "_code_size", CONST_CODE_BYTES, 0, 0 },
        { "ConstMethod", "_name_index", CONST_NAME, 0, 0 },
        { "ConstantPool", NULL, POOL_SIZE, 0, 0 },
        { "ConstantPool", "_tags", POOL_TAGS, 0, 0 },
        { "ConstantPool", "_cache", POOL_CACHE, 0, 0 },
        { "ConstantPool", "_pool_holder", POOL_HOLDER, 0, 0 },
        { "ConstantPool", "_length", POOL_LENGTH, 0, 0 },
        { "ConstantPool", "_source_file_name_index", POOL_SOURCE, 15, 0 },
        { "Klass", "_name", CLASS_NAME, 0, 0 },
        { "InstanceKlass", "_constants", CLASS_POOL, 0, 0 },
        { "InstanceKlass", "_source_file_name_index", CLASS_SOURCE, 0, 14 },
        { "Array<u1>", "_data", BYTE_ARRAY_DATA, 0, 0 },
        { "Symbol", "_length", SYMBOL_LENGTH, 0, 0 },
        { "Symbol", "_body", SYMBOL_BODY, 0, 0 },
};

/* A field of any other type is a pointer, or else only its offset is used. */
static const struct {
        const char *name;
        uint8_t n_bytes;
        bool is_signed;
} integer_types[] = {
        { "bool", 1, false },   { "u2", 2, false }, { "uint16_t", 2, false }, { "unsigned short", 2, false },
        { "int16_t", 2, true }, { "u4", 4, false }, { "int", 4, true },
};

uint64_t field_get(const struct layout *layout, enum field field, const uint8_t *object)
{
        const struct place *place = &layout->places[field];
        uint64_t value = 0, sign = place->is_signed ? UINT64_C(1) << (8 * place->n_bytes - 1) : 0;

        if (place->at > OBJECT_MAX_BYTES - WORD_BYTES)
                return 0;
        memcpy(&value, object + place->at, place->n_bytes);
        return (value ^ sign) - sign;
}

uint64_t field_read(const struct layout *layout, struct target *target, enum field field, uint64_t object)
{
        const struct place *place = &layout->places[field];
        uint64_t value = 0;

        return place->n_bytes == 0 || target_read(target, object + place->at, &value, place->n_bytes) < 0 ? 0
                                                                                                          : value;
}

/* One of the two tables, with the offsets of an entry's members. The table of types has no field's name. */
struct table {
        uint64_t address, stride, type, name, field_type, is_static, offset, static_address;
        bool has_fields;
};

static uint64_t exported_word(struct target *target, const struct runtime_binary *binary, const char *suffix)
{
        char name[64];

        snprintf(name, sizeof(name), "gHotSpotVM%s", suffix);
        return target_word(target, runtime_binary_symbol(binary, name).address);
}

static uint64_t entry_word(const uint8_t *entry, uint64_t offset)
{
        uint64_t word = 0;

        if (offset <= ENTRY_MAX_BYTES - WORD_BYTES)
                memcpy(&word, entry + offset, sizeof(word));
        return word;
}

static int read_name(struct target *target, uint64_t address, char ret[static NAME_BYTES])
{
        memset(ret, 0, NAME_BYTES);
        return address == 0 ? 0 : target_read(target, address, ret, NAME_BYTES - 1);
}

static int place_field(struct target *target, const struct table *table, const uint8_t *entry, struct place *ret)
{
        char type[NAME_BYTES];
        bool is_static = table->has_fields && (uint32_t)entry_word(entry, table->is_static) != 0;

        int r = read_name(target, table->has_fields ? entry_word(entry, table->field_type) : 0, type);
        if (r < 0)
                return r;

        *ret = (struct place){ .at = entry_word(entry, is_static ? table->static_address : table->offset),
                               .n_bytes = WORD_BYTES };
        for (size_t i = 0; i < ELEMENTSOF(integer_types); i++)
                if (streq(type, integer_types[i].name)) {
                        ret->n_bytes = integer_types[i].n_bytes;
                        ret->is_signed = integer_types[i].is_signed;
                }
        return 0;
}

static int read_entry(struct layout *layout, struct target *target, const struct table *table, const uint8_t *entry,
                      const char *type)
{
        char name[NAME_BYTES] = "";

        for (const struct description *d = descriptions; d < descriptions + ELEMENTSOF(descriptions); d++) {
                if (table->has_fields != (d->name != NULL) || !streq(d->type, type))
                        continue;
                if (d->name && name[0] == '\0' && read_name(target, entry_word(entry, table->name), name) < 0)
                        return -EAGAIN;
                if (!d->name || streq(d->name, name))
                        return place_field(target, table, entry, &layout->places[d->field]);
        }
        return 0;
}

static int read_table(struct layout *layout, struct target *target, const struct table *table)
{
        uint8_t entries[ENTRIES_PER_READ * ENTRY_MAX_BYTES] = { 0 };
        char type[NAME_BYTES] = "";
        uint64_t type_address = 0;

        if (table->stride > ENTRY_MAX_BYTES)
                return -EPROTONOSUPPORT;
        for (size_t i = 0; i < ENTRIES_MAX; i++) {
                const uint8_t *entry = entries + i % ENTRIES_PER_READ * table->stride;

                if (i % ENTRIES_PER_READ == 0 && target_read(target, table->address + i * table->stride, entries,
                                                             ENTRIES_PER_READ * table->stride) < 0)
                        return -EAGAIN;

                uint64_t address = entry_word(entry, table->type);
                if (address == 0)
                        return 0;
                if ((address != type_address && read_name(target, address, type) < 0) ||
                    read_entry(layout, target, table, entry, type) < 0)
                        return -EAGAIN;
                type_address = address;
        }
        return -EPROTONOSUPPORT;
}

static int read_fields(struct layout *layout, struct target *target, const struct runtime_binary *binary)
{
        const struct table table = {
                .address = exported_word(target, binary, "Structs"),
                .stride = exported_word(target, binary, "StructEntryArrayStride"),
                .type = exported_word(target, binary, "StructEntryTypeNameOffset"),
                .name = exported_word(target, binary, "StructEntryFieldNameOffset"),
                .field_type = exported_word(target, binary, "StructEntryTypeStringOffset"),
                .is_static = exported_word(target, binary, "StructEntryIsStaticOffset"),
                .offset = exported_word(target, binary, "StructEntryOffsetOffset"),
                .static_address = exported_word(target, binary, "StructEntryAddressOffset"),
                .has_fields = true,
        };

        /* The library's constructors fill some of these in. */
        return table.stride == 0 || table.static_address == 0 ? -EAGAIN : read_table(layout, target, &table);
}

static int read_sizes(struct layout *layout, struct target *target, const struct runtime_binary *binary)
{
        const struct table table = {
                .address = exported_word(target, binary, "Types"),
                .stride = exported_word(target, binary, "TypeEntryArrayStride"),
                .type = exported_word(target, binary, "TypeEntryTypeNameOffset"),
                .offset = exported_word(target, binary, "TypeEntrySizeOffset"),
        };

        return table.stride == 0 || table.offset == 0 ? -EAGAIN : read_table(layout, target, &table);
}

static int read_version(struct layout *layout, struct target *target, char text[static RUNTIME_VERSION_BYTES])
{
        unsigned major = (uint16_t)field_read(layout, target, VM_MAJOR, 0);
        unsigned minor = (uint16_t)field_read(layout, target, VM_MINOR, 0);
        unsigned security = (uint16_t)field_read(layout, target, VM_SECURITY, 0);

        if (major == 0)
                return -EAGAIN;
        if (layout->places[CACHE_HEAP].n_bytes > 0) {
                layout->version = major == JDK_8_MAJOR ? 8 : 7;
                snprintf(text, RUNTIME_VERSION_BYTES, "%uu%u", layout->version, minor);
        } else {
                layout->version = major;
                snprintf(text, RUNTIME_VERSION_BYTES, "%u.%u.%u", major, minor, security);
        }
        return layout->version == 8 || (layout->version >= 11 && layout->version <= VERSION_NEWEST)
                       ? 0
                       : -EPROTONOSUPPORT;
}

static bool has_all_fields(const struct layout *layout)
{
        for (const struct description *d = descriptions; d < descriptions + ELEMENTSOF(descriptions); d++) {
                const struct place *place = &layout->places[d->field];
                bool is_static = d->field < STATIC_FIELDS;

                if (layout->version >= d->first && (d->last == 0 || layout->version <= d->last) &&
                    (place->n_bytes == 0 || (!is_static && place->at > OBJECT_MAX_BYTES - WORD_BYTES)))
                        return false;
        }
        return true;
}

static int add_heap(struct layout *layout, struct target *target, uint64_t address)
{
        uint64_t memory = address + layout->places[HEAP_MEMORY].at;
        struct code_heap heap = {
                .address = address,
                .segment_map =
                        field_read(layout, target, SPACE_START, address + layout->places[HEAP_SEGMENT_MAP].at),
                .range = { field_read(layout, target, SPACE_START, memory),
                           field_read(layout, target, SPACE_END, memory) },
                .segment_shift = (unsigned)field_read(layout, target, HEAP_SEGMENT_SHIFT, address),
        };

        if (heap.segment_map == 0 || heap.range.start == 0 || heap.range.end == 0 || heap.segment_shift == 0)
                return -EAGAIN;
        if (heap.segment_shift > 12 || layout->n_heaps == CODE_HEAPS_MAX)
                return -EPROTONOSUPPORT;
        layout->code.start = MIN(layout->code.start, heap.range.start);
        layout->code.end = MAX(layout->code.end, heap.range.end);
        layout->heaps[layout->n_heaps++] = heap;
        return 0;
}

static int read_heaps(struct layout *layout, struct target *target)
{
        layout->code.start = UINT64_MAX;
        if (layout->version == 8)
                return add_heap(layout, target, field_read(layout, target, CACHE_HEAP, 0));

        uint64_t list = field_read(layout, target, CACHE_HEAPS, 0);
        uint64_t n_heaps = field_read(layout, target, LIST_LENGTH, list);
        uint64_t heaps = field_read(layout, target, LIST_DATA, list);
        int r = n_heaps > 0 ? 0 : -EAGAIN;
        for (size_t i = 0; r == 0 && i < n_heaps; i++)
                r = add_heap(layout, target, target_word(target, heaps + i * WORD_BYTES));
        return r;
}

static int find_code(struct layout *layout, struct target *target)
{
        uint64_t queue = field_read(layout, target, INTERPRETER_CODE, 0);
        uint64_t start = field_read(layout, target, QUEUE_BUFFER, queue);
        uint64_t n_bytes = field_read(layout, target, QUEUE_LIMIT, queue);

        /* Once it has been generated, the interpreter gives back the room that it does not need. */
        if (layout->version > 8 && n_bytes != field_read(layout, target, QUEUE_END, queue))
                return -EAGAIN;
        layout->interpreter = (struct range){ start, start + n_bytes };
        layout->call_stub_return = field_read(layout, target, CALL_STUB_RETURN, 0);
        if (start == 0 || n_bytes == 0 || layout->call_stub_return == 0)
                return -EAGAIN;

        int r = read_heaps(layout, target);
        for (size_t i = 0; i < layout->n_heaps; i++)
                layout->heaps[i].has_nmethods = layout->n_heaps == 1 || !range_has(layout->heaps[i].range, start);
        return r;
}

int layout_read(struct layout *layout, struct target *target, const struct runtime_binary *binary,
                char version[static RUNTIME_VERSION_BYTES])
{
        struct runtime_symbol text = runtime_binary_text(binary);

        *layout = (struct layout){
                .text = { text.address, text.address + text.n_bytes },
                .constants = { text.address, runtime_binary_symbol(binary, "gHotSpotVMStructs").address },
        };

        int r = read_fields(layout, target, binary);
        if (r == 0)
                r = read_version(layout, target, version);
        /* Only when the VM has started is it certain that the constructors had finished with the table. */
        if (r == 0 && field_read(layout, target, INTERPRETER_CODE, 0) == 0)
                r = -EAGAIN;
        if (r == 0)
                r = read_sizes(layout, target, binary);
        if (r == 0 && (UNWIND_ARCH_NATIVE == UNWIND_ARCH_NONE || !has_all_fields(layout)))
                r = -EPROTONOSUPPORT;
        return r < 0 ? r : find_code(layout, target);
}
