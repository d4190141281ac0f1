/* The code cache: the blob that holds an address, and the methods that the compiler says are running there. */
#include "hotspot.h"

#include <perfrec/u64map.h>

#define SEGMENT_FREE 0xffU
#define SEGMENT_MAP_READS_MAX 64U
#define HINT_SPACING_BYTES 512U
#define BLOB_MAX_BYTES (UINT64_C(64) << 20)
#define FRAME_MAX_WORDS (UINT64_C(1) << 17)
#define BLOB_NAME_BYTES 64U
#define PCS_MAX 16384U
#define PCS_PER_READ 256U
#define INLINED_MAX 128U
#define SCOPE_MAX_BYTES 15U

struct pc_desc {
        int32_t pc_offset, scope_offset, objects_offset, flags;
};

/* The addresses in an nmethod that have a scope, in ascending order. */
struct pcs {
        uint64_t blob_identity;
        size_t count;
        struct described_pc {
                uint32_t pc_offset, scope_offset;
        } items[];
};

/* Of one address, innermost first. */
struct scopes {
        struct java_frame frames[INLINED_MAX];
        size_t count;
        bool is_exact;
};

static const struct {
        const char *prefix;
        enum blob_kind kind;
} blob_kinds[] = {
        { "nmethod", BLOB_COMPILED },         { "native nmethod", BLOB_NATIVE_WRAPPER },
        { "vtable chunks", BLOB_DISPATCH },   { "InlineCacheBuffer", BLOB_DISPATCH },
        { "I2C/C2I adapters", BLOB_ADAPTER }, { "MethodHandles adapters", BLOB_ADAPTER },
        { "upcall_stub", BLOB_UPCALL },       { "UpcallStub", BLOB_UPCALL },
        { "flush_icache", BLOB_LEAF },        { "jni_fast_Get", BLOB_LEAF },
};

static const struct code_heap *find_heap(const struct layout *layout, uint64_t pc)
{
        for (size_t i = 0; i < layout->n_heaps; i++)
                if (range_has(layout->heaps[i].range, pc))
                        return &layout->heaps[i];
        return NULL;
}

/* The map has a byte for each segment, which says how far to go back towards the first one of its block. */
static uint64_t find_blob_start(struct vm *vm, const struct code_heap *heap, uint64_t pc)
{
        uint64_t segment = (pc - heap->range.start) >> heap->segment_shift;
        uint8_t map[1024];

        for (size_t i = 0; i < SEGMENT_MAP_READS_MAX; i++) {
                uint64_t first = saturating_sub(segment + 1, sizeof(map));

                if (target_read(vm->target, heap->segment_map + first, map, segment + 1 - first) < 0)
                        return 0;
                while (segment >= first) {
                        uint8_t distance = map[segment - first];

                        if (distance == 0)
                                return heap->range.start + (segment << heap->segment_shift) +
                                       vm->layout.places[BLOCK_SIZE].at;
                        if (distance == SEGMENT_FREE || distance > segment)
                                return 0;
                        segment -= distance;
                }
        }
        return 0;
}

/* Only a constant of libjvm is taken for a name. Any other is left empty. */
static int read_blob_name(struct vm *vm, uint64_t address, char ret[static BLOB_NAME_BYTES])
{
        memset(ret, 0, BLOB_NAME_BYTES);
        if (!range_has(vm->layout.constants, address))
                return 0;

        int r = target_read(vm->target, address, ret, BLOB_NAME_BYTES - 1);
        for (const char *at = ret; *at; at++)
                if (*at < ' ' || *at > '~')
                        return -EBADMSG;
        return r;
}

/* Releases differ in which fields are pointers, and which are offsets. */
static uint64_t field_address(const struct layout *layout, enum field field, const uint8_t *header, uint64_t base)
{
        return field_get(layout, field, header) + (layout->places[field].n_bytes == WORD_BYTES ? 0 : base);
}

static void parse_nmethod(const struct layout *layout, const uint8_t *header, struct blob *blob)
{
        uint64_t start = blob->range.start;
        uint64_t data = layout->version >= 23 ? field_get(layout, NMETHOD_IMMUTABLE_DATA, header) : start;

        blob->method = field_get(layout, NMETHOD_METHOD, header);
        blob->entry = field_address(layout, NMETHOD_ENTRY, header, blob->code);
        if (blob->kind != BLOB_COMPILED)
                return;
        blob->deopt_handlers[0] = field_address(layout, NMETHOD_DEOPT, header, start);
        blob->deopt_handlers[1] = field_address(layout, NMETHOD_DEOPT_HANDLE, header, start);
        blob->original_pc_offset = field_get(layout, NMETHOD_ORIGINAL_PC, header);
        blob->scopes = field_address(layout, NMETHOD_SCOPES, header, data);
        blob->pcs.start = field_address(layout, NMETHOD_PCS, header, data);
        blob->pcs.end =
                layout->version >= 23 ? blob->scopes : field_address(layout, NMETHOD_DEPENDENCIES, header, data);
        if (layout->version >= 25)
                blob->metadata = field_get(layout, BLOB_MUTABLE_DATA, header) +
                                 field_get(layout, BLOB_RELOCATION_BYTES, header);
        else
                blob->metadata = field_address(layout, NMETHOD_METADATA, header, start) +
                                 (layout->version >= 23 ? field_get(layout, BLOB_DATA, header) : 0);
}

static bool is_nmethod(enum blob_kind kind)
{
        return kind == BLOB_COMPILED || kind == BLOB_NATIVE_WRAPPER;
}

/* The header of the block and the blob's, which follows. False if the block is free. */
static bool read_header(struct vm *vm, uint64_t start, uint8_t ret[static OBJECT_MAX_BYTES])
{
        const struct layout *layout = &vm->layout;
        size_t block_bytes = layout->places[BLOCK_SIZE].at;
        uint8_t bytes[2 * OBJECT_MAX_BYTES] = { 0 };

        if (target_read(vm->target, start - block_bytes, bytes, block_bytes + layout->places[NMETHOD_SIZE].at) < 0)
                return false;
        memcpy(ret, bytes + block_bytes, OBJECT_MAX_BYTES);
        return field_get(layout, BLOCK_USED, bytes) == 1;
}

/* An nmethod that has died may have lost its method, and is then another. */
static uint64_t identify(const struct layout *layout, const uint8_t *header, enum blob_kind kind)
{
        const uint64_t words[] = {
                field_get(layout, BLOB_NAME, header),
                field_get(layout, BLOB_BYTES, header),
                is_nmethod(kind) ? field_get(layout, NMETHOD_ID, header) : 0,
                is_nmethod(kind) ? field_get(layout, NMETHOD_METHOD, header) : 0,
        };

        return hash_bytes(0, words, sizeof(words));
}

static bool parse_blob(struct vm *vm, uint64_t start, const uint8_t *header, struct blob *ret)
{
        const struct layout *layout = &vm->layout;
        uint64_t n_bytes = field_get(layout, BLOB_BYTES, header),
                 n_words = field_get(layout, BLOB_FRAME_WORDS, header);
        char name[BLOB_NAME_BYTES];

        *ret = (struct blob){
                .range = { start, start + n_bytes },
                .kind = BLOB_STUB,
                .frame_bytes = n_words <= FRAME_MAX_WORDS ? (uint32_t)(n_words * WORD_BYTES) : 0,
                .name = field_get(layout, BLOB_NAME, header),
                .code = field_address(layout, BLOB_CODE, header, start),
        };
        ret->frame_complete = ret->code + field_get(layout, BLOB_FRAME_COMPLETE, header);
        if (n_bytes > BLOB_MAX_BYTES || !range_has(ret->range, ret->code) ||
            read_blob_name(vm, ret->name, name) < 0)
                return false;
        for (size_t i = 0; i < ELEMENTSOF(blob_kinds); i++)
                if (startswith(name, blob_kinds[i].prefix))
                        ret->kind = blob_kinds[i].kind;
        if (is_nmethod(ret->kind))
                parse_nmethod(layout, header, ret);
        ret->identity = identify(layout, header, ret->kind);
        return !is_nmethod(ret->kind) || ret->method != 0;
}

static bool is_still_there(struct vm *vm, const struct blob *blob)
{
        uint8_t header[OBJECT_MAX_BYTES];

        return read_header(vm, blob->range.start, header) &&
               identify(&vm->layout, header, blob->kind) == blob->identity;
}

/* The blob that is remembered at this address, if it has not gone. */
static const struct blob *find_known_blob(struct vm *vm, uint64_t start)
{
        struct blob *blob = target_cache_find(vm->target, cache_key(CACHED_BLOB, start));

        if (!blob || blob->code_epoch == vm->history.code_epoch)
                return blob;
        if (!is_still_there(vm, blob))
                return NULL;
        blob->code_epoch = vm->history.code_epoch;
        blob->seen_ns = vm->history.batch_ns;
        return blob;
}

static const struct blob *add_blob(struct vm *vm, const struct code_heap *heap, uint64_t start)
{
        const struct blob *old = target_cache_find(vm->target, cache_key(CACHED_BLOB, start));
        uint8_t header[OBJECT_MAX_BYTES];
        struct blob blob;

        if (!read_header(vm, start, header) || !parse_blob(vm, start, header, &blob))
                return NULL;
        blob.code_epoch = vm->history.code_epoch;
        blob.seen_ns = vm->history.batch_ns;
        if (old && old->identity == blob.identity)
                blob.since_ns = old->since_ns;
        else if (heap->has_nmethods || is_nmethod(blob.kind)) {
                if (old)
                        history_note_gone(vm, old->seen_ns);
                blob.since_ns = history_code_since_ns(
                        vm, is_nmethod(blob.kind) ? field_get(&vm->layout, NMETHOD_ID, header) : 0);
        }

        struct blob *entry = target_cache_add(vm->target, cache_key(CACHED_BLOB, start), sizeof(blob));
        if (entry)
                *entry = blob;
        return entry;
}

bool blob_find(struct vm *vm, uint64_t pc, struct blob *ret)
{
        uint64_t *hint = &vm->blob_hints[pc / HINT_SPACING_BYTES % ELEMENTSOF(vm->blob_hints)];
        const struct blob *blob = find_known_blob(vm, *hint);

        if (!blob || !range_has(blob->range, pc)) {
                const struct code_heap *heap = find_heap(&vm->layout, pc);

                *hint = heap ? find_blob_start(vm, heap, pc) : 0;
                blob = *hint == 0 ? NULL : find_known_blob(vm, *hint) ?: add_blob(vm, heap, *hint);
        }
        if (!blob || pc < blob->code || pc >= blob->range.end)
                return false;
        *ret = *blob;
        return true;
}

static const struct pcs *read_pcs(struct vm *vm, const struct blob *blob)
{
        uint64_t key = cache_key(CACHED_PCS, blob->range.start);
        size_t n_descs = (blob->pcs.end - blob->pcs.start) / sizeof(struct pc_desc);
        struct pcs *pcs = target_cache_find(vm->target, key);

        if (pcs && pcs->blob_identity == blob->identity)
                return pcs;
        pcs = n_descs > PCS_MAX ? NULL
                                : target_cache_add(vm->target, key, sizeof(*pcs) + n_descs * sizeof(*pcs->items));
        for (size_t first = 0; pcs && first < n_descs; first += PCS_PER_READ) {
                struct pc_desc descs[PCS_PER_READ];
                size_t n = MIN(n_descs - first, PCS_PER_READ);

                if (target_read(vm->target, blob->pcs.start + first * sizeof(*descs), descs, n * sizeof(*descs)) <
                    0)
                        return NULL;
                for (size_t i = 0; i < n; i++)
                        if (descs[i].pc_offset >= 0 && descs[i].scope_offset > 0)
                                pcs->items[pcs->count++] = (struct described_pc){ (uint32_t)descs[i].pc_offset,
                                                                                  (uint32_t)descs[i].scope_offset };
        }
        if (pcs)
                pcs->blob_identity = blob->identity;
        return pcs;
}

/* The last before the address, and the first at or after it. Where there is none, the scope is 0. */
static bool find_described_pcs(struct vm *vm, const struct blob *blob, uint64_t pc,
                               struct described_pc ret[static 2])
{
        const struct pcs *pcs = read_pcs(vm, blob);

        if (!pcs)
                return false;

        size_t low = BISECT(i, 0, pcs->count, blob->code + pcs->items[i].pc_offset < pc);
        ret[0] = low > 0 ? pcs->items[low - 1] : (struct described_pc){ 0 };
        ret[1] = low < pcs->count ? pcs->items[low] : (struct described_pc){ 0 };
        return true;
}

/* A scope starts with its caller's offset, its method's number from 1 and its bci from -1. The methods of an
 * nmethod live as long as it does. */
static bool read_scopes(struct vm *vm, const struct blob *blob, uint32_t offset, struct scopes *ret)
{
        uint64_t address = 0;

        while (offset != 0) {
                uint8_t bytes[SCOPE_MAX_BYTES];
                struct compressed_stream stream = { bytes, sizeof(bytes), vm->layout.version };

                if (ret->count == INLINED_MAX ||
                    target_read(vm->target, blob->scopes + offset, bytes, sizeof(bytes)) < 0)
                        return false;
                offset = compressed_stream_read(&stream);
                address = target_word(vm->target,
                                      blob->metadata + (compressed_stream_read(&stream) - 1) * WORD_BYTES);

                const struct method *method = method_find_compiled(vm, address, blob->since_ns);
                if (!method)
                        return false;
                ret->frames[ret->count++] =
                        method_frame(method, saturating_sub(compressed_stream_read(&stream), 1));
        }
        return address == blob->method;
}

/* The call of a stub or of a leaf function has no scope. It is in those methods that the scopes on both sides of it
 * are in. */
static void keep_common_scopes(struct scopes *scopes, const struct scopes *others)
{
        size_t first = scopes->count;

        for (size_t other = others->count; first > 0 && other > 0; other--) {
                if (scopes->frames[first - 1].function != others->frames[other - 1].function)
                        break;
                if (scopes->frames[--first].line != others->frames[other - 1].line) {
                        scopes->frames[first].line = 0;
                        break;
                }
        }
        scopes->count -= first;
        memmove(scopes->frames, scopes->frames + first, scopes->count * sizeof(*scopes->frames));
}

static bool describe_nmethod(struct vm *vm, const struct blob *blob, uint64_t pc, struct scopes *ret)
{
        struct described_pc near[2] = { 0 };
        struct scopes before = { 0 };

        if (blob->kind == BLOB_COMPILED && pc != blob->code && !find_described_pcs(vm, blob, pc, near))
                return false;
        ret->is_exact = near[1].scope_offset != 0 && blob->code + near[1].pc_offset == pc;
        if (ret->is_exact)
                return read_scopes(vm, blob, near[1].scope_offset, ret);
        if (near[0].scope_offset != 0 && near[1].scope_offset != 0) {
                if (!read_scopes(vm, blob, near[0].scope_offset, &before) ||
                    !read_scopes(vm, blob, near[1].scope_offset, ret))
                        return false;
                keep_common_scopes(ret, &before);
                return true;
        }

        const struct method *method = method_find_compiled(vm, blob->method, blob->since_ns);
        if (method)
                ret->frames[ret->count++] = method_frame(method, UINT64_MAX);
        return method != NULL;
}

static bool describe_stub(struct vm *vm, const struct blob *blob, struct scopes *ret)
{
        char name[BLOB_NAME_BYTES];

        if (read_blob_name(vm, blob->name, name) < 0)
                return false;
        ret->frames[ret->count++] = (struct java_frame){ chain_function(vm->chain, name, "", 0), 0 };
        return true;
}

static const struct site *add_site(struct vm *vm, const struct blob *blob, uint64_t pc)
{
        struct scopes scopes = { 0 };
        struct call call;

        /* What the blob points at is its own only while it lives. */
        if (!is_still_there(vm, blob) || call_before(vm->target, pc, &call) < 0 ||
            !(is_nmethod(blob->kind) ? describe_nmethod(vm, blob, pc, &scopes)
                                     : describe_stub(vm, blob, &scopes)) ||
            !is_still_there(vm, blob))
                return NULL;

        size_t frames_bytes = scopes.count * sizeof(*scopes.frames);
        struct site *site = target_cache_add(vm->target, cache_key(CACHED_SITE, pc), sizeof(*site) + frames_bytes);
        if (!site)
                return NULL;
        *site = (struct site){
                .blob_start = blob->range.start,
                .blob_identity = blob->identity,
                .since_ns = blob->since_ns,
                .code_epoch = blob->code_epoch,
                .call = call,
                .kind = blob->kind,
                .frame_bytes = blob->frame_bytes,
                .original_pc_offset = (uint32_t)blob->original_pc_offset,
                .is_deopt_handler = pc == blob->deopt_handlers[0] || pc == blob->deopt_handlers[1],
                .has_scope = scopes.is_exact,
                .n_frames = (uint16_t)scopes.count,
        };
        memcpy(site->frames, scopes.frames, frames_bytes);
        return site;
}

static const struct site *find_known_site(struct vm *vm, uint64_t pc)
{
        struct site *site = target_cache_find(vm->target, cache_key(CACHED_SITE, pc));

        if (!site || site->code_epoch == vm->history.code_epoch)
                return site;

        const struct blob *blob = find_known_blob(vm, site->blob_start);
        if (!blob || blob->identity != site->blob_identity)
                return NULL;
        site->code_epoch = blob->code_epoch;
        return site;
}

const struct site *site_find(struct vm *vm, uint64_t pc)
{
        struct blob blob;

        return find_known_site(vm, pc) ?: blob_find(vm, pc, &blob) ? add_site(vm, &blob, pc) : NULL;
}

/* Unless -XX:+DebugNonSafepoints is on, only calls and safepoints have a scope. The next one stands for the
 * instructions before it, as it does for the VM's own profiler. */
const struct site *site_find_near(struct vm *vm, const struct blob *blob, uint64_t pc)
{
        struct described_pc near[2] = { 0 };

        if (blob->kind == BLOB_COMPILED && pc != blob->code && !find_described_pcs(vm, blob, pc + 1, near))
                return NULL;
        pc = blob->code + near[1].pc_offset;
        return find_known_site(vm, pc) ?: add_site(vm, blob, pc);
}
