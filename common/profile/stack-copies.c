#include "stack-copies.h"

#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/unwind.h>
#include <sys/mman.h>

/* Past this, all tables are dropped, and made again as they are needed. */
#define TABLES_MAX_BYTES (512 * MIB)
#define REGISTERS_MAX 64U
/* perf adds it for the vector registers of aarch64. */
#define AARCH64_VG_BIT (UINT64_C(1) << 46)

struct stored_table {
        unsigned references;
        struct buffer bytes; /* empty if the binary has none */
        struct unwind_table table;
};

static void release_tables(struct u64map *tables)
{
        U64MAP_FOREACH(slot, tables) {
                struct stored_table *stored = u64map_pointer(slot->value);

                if (--stored->references == 0) {
                        buffer_done(&stored->bytes);
                        free(stored);
                }
        }
        u64map_done(tables);
}

void unwind_tables_done(struct unwind_tables *tables)
{
        release_tables(&tables->tables);
        tables->n_bytes = 0;
        tables->n_drops++;
}

void stack_copies_done(struct stack_copies *copies)
{
        if (!copies->chain)
                return;

        symbolizer_lock(copies->shared->symbolizer);
        release_tables(&copies->tables);
        symbolizer_unlock(copies->shared->symbolizer);
        free(TAKE_PTR(copies->chain));
}

static int make_table(struct symbolizer *symbolizer, const struct binary *binary, struct stored_table *stored)
{
        _cleanup_close_ int elf_fd = symbolizer_open_binary(symbolizer, binary);
        if (elf_fd < 0)
                return elf_fd;

        _cleanup_close_ int debug_fd = symbolizer_open_debug_frame(symbolizer, binary);
        _cleanup_close_ int fd = memfd_create("unwind-table", MFD_CLOEXEC);
        int r = fd < 0 ? -errno : unwind_table_compile(elf_fd, debug_fd, fd);
        if (r >= 0)
                r = file_read_fd(fd, UNWIND_TABLE_MAX_BYTES, &stored->bytes);
        return r < 0 ? r : unwind_table_parse(stored->bytes.data, stored->bytes.size, &stored->table);
}

struct search {
        struct stack_copies *copies;
        const struct view *view;
        bool lacks_memory;

        /* Of the last frame, since most calls stay within one binary. */
        struct mapping mapping;
        const struct stored_table *stored;
};

/* NULL without memory. */
static struct stored_table *find_shared(struct unwind_tables *shared, const struct binary *binary, uint64_t key)
{
        struct stored_table *stored = u64map_get_pointer(&shared->tables, key);
        if (stored)
                return stored;

        if (shared->n_bytes > TABLES_MAX_BYTES)
                unwind_tables_done(shared);
        if (!(stored = u64map_ensure(&shared->tables, key, sizeof(*stored))))
                return NULL;

        stored->references = 1;
        int r = make_table(shared->symbolizer, binary, stored);
        if (r < 0)
                buffer_done(&stored->bytes);
        shared->n_bytes += sizeof(*stored) + stored->bytes.capacity;
        return r == -ENOMEM ? NULL : stored;
}

static const struct stored_table *find_table(struct search *search, const struct binary *binary)
{
        struct stack_copies *copies = search->copies;
        uint64_t key = hash_text(hash_bytes(0, &binary->id, sizeof(binary->id)), binary->path);

        struct stored_table *stored = u64map_get_pointer(&copies->tables, key);
        if (stored)
                return stored;

        symbolizer_lock(copies->shared->symbolizer);
        stored = find_shared(copies->shared, binary, key);
        if (stored && u64map_put_pointer(&copies->tables, key, stored) >= 0)
                stored->references++;
        else
                stored = NULL;
        symbolizer_unlock(copies->shared->symbolizer);
        search->lacks_memory |= !stored;
        return stored;
}

static enum unwind_place locate(void *userdata, uint64_t address, const struct unwind_table **ret_table,
                                uint64_t *ret_file_offset)
{
        struct search *search = userdata;
        struct mapping *mapping = &search->mapping;

        if (address < mapping->start || address >= mapping->end) {
                if (!space_find(&search->view->user, address, mapping) || mapping_is_data(mapping)) {
                        mapping->end = 0;
                        return UNWIND_PLACE_NO_CODE;
                }
                search->stored = mapping->binary->kind == BINARY_FILE ? find_table(search, mapping->binary) : NULL;
        }
        if (!search->stored || search->stored->bytes.size == 0)
                return UNWIND_PLACE_NO_TABLE;

        *ret_table = &search->stored->table;
        *ret_file_offset = address - mapping->start + mapping->file_offset;
        return UNWIND_PLACE_TABLE;
}

/* Each architecture has its own number of registers. x86-64 has 24, of which those for segments are optional. */
static enum unwind_arch arch_of(uint64_t mask)
{
        uint64_t x86_64 = unwind_register_mask(UNWIND_ARCH_X86_64);

        if ((mask & ~AARCH64_VG_BIT) == unwind_register_mask(UNWIND_ARCH_AARCH64))
                return UNWIND_ARCH_AARCH64;
        return (mask & x86_64) == x86_64 && mask >> 24 == 0 ? UNWIND_ARCH_X86_64 : UNWIND_ARCH_NONE;
}

/* Picks those that the unwinder wants. Returns what follows them in the record. */
static const uint64_t *take_registers(const uint64_t *words, uint64_t mask, enum unwind_arch arch, uint64_t *ret)
{
        for (unsigned bit = 0; bit < REGISTERS_MAX; bit++) {
                if (unwind_register_mask(arch) >> bit & 1)
                        *ret++ = *words;
                words += mask >> bit & 1;
        }
        return words;
}

/* Between samples, it lets go of tables that are no longer shared. */
static int prepare(struct stack_copies *copies)
{
        unsigned n_drops = copies->shared->n_drops;

        if (copies->n_drops != n_drops)
                stack_copies_done(copies);
        copies->n_drops = n_drops;
        copies->chain = copies->chain ?: malloc(UNWOUND_CHAIN_MAX * sizeof(uint64_t));
        return copies->chain ? 0 : -ENOMEM;
}

int stack_copies_unwind(struct stack_copies *copies, const struct perf_event_attr *attr, const struct view *view,
                        struct sample *sample)
{
        if (sample->user_stack_bytes == 0 || !(attr->sample_type & PERF_SAMPLE_REGS_USER))
                return 0;

        const uint64_t *abi = (const void *)((const uint8_t *)sample->record + sample->user_registers_offset);
        struct unwind_sample input = { .arch = arch_of(attr->sample_regs_user),
                                       .stack_bytes = sample->user_stack_bytes };
        uint64_t registers[REGISTERS_MAX];
        size_t n_kernel = 0, n_user = 0;

        if (*abi != PERF_SAMPLE_REGS_ABI_64 || input.arch == UNWIND_ARCH_NONE)
                return 0;
        if (prepare(copies) < 0)
                return -ENOMEM;
        input.registers = registers;
        input.stack = take_registers(abi + 1, attr->sample_regs_user, input.arch, registers) + 1;

        /* The registers have taken room in the record, so there is room here for what follows the kernel's part. */
        for (; n_kernel < sample->n_frames && sample->frames[n_kernel] != PERF_CONTEXT_USER; n_kernel++)
                copies->chain[n_kernel] = sample->frames[n_kernel];
        if (n_kernel < sample->n_frames) {
                input.chain = sample->frames + n_kernel + 1;
                input.n_chain = sample->n_frames - n_kernel - 1;
        }

        struct search search = { .copies = copies, .view = view };
        copies->chain[n_kernel] = PERF_CONTEXT_USER;
        enum unwind_outcome outcome = unwind(&input, locate, &search, copies->chain + n_kernel + 1,
                                             UNWOUND_CHAIN_MAX - n_kernel - 2, &n_user);

        sample->frames = copies->chain;
        sample->n_frames = (uint32_t)(n_kernel + 1 + n_user);
        if (outcome != UNWIND_COMPLETE)
                copies->chain[sample->n_frames++] = CHAIN_TRUNCATED;
        return search.lacks_memory ? -ENOMEM : 0;
}
