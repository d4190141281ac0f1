/* Where functions begin and end, whether they have a symbol or not. */
#include "elf-cleanup.h"
#include "elf-sources.h"

#include <perfrec/file.h>
#include <perfrec/quantity.h>

#define TRAMPOLINE_NAME "__restore_rt"
#define TRAMPOLINE_ENTRY_MAX_BYTES 32U
#define TRAMPOLINE_ENTRIES_MAX 16U
#define MUSL_CODE_MAX_BYTES (2 * MIB)
#define SEGMENTS_SEARCHED_MAX 256

/* Looks between two addresses for the code that does nothing but call rt_sigreturn(). */
static int find_trampoline(Elf *elf, int fd, uint64_t start, uint64_t end, struct symbol_table *table)
{
        static const uint8_t x86_64[] = { 0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05 },
                             aarch64[] = { 0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4 };
        GElf_Ehdr header;
        GElf_Phdr segment;

        if (!gelf_getehdr(elf, &header) || (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
                return 0;

        const uint8_t *wanted = header.e_machine == EM_X86_64 ? x86_64 : aarch64;
        size_t wanted_bytes = header.e_machine == EM_X86_64 ? sizeof(x86_64) : sizeof(aarch64);
        for (int i = 0; i < SEGMENTS_SEARCHED_MAX && gelf_getphdr(elf, i, &segment); i++) {
                uint64_t from = MAX(start, segment.p_vaddr),
                         to = MIN(end, saturating_add(segment.p_vaddr, segment.p_filesz));
                if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X) || from >= to)
                        continue;

                size_t n_bytes = (size_t)MIN(to - from, MUSL_CODE_MAX_BYTES);
                _cleanup_free_ uint8_t *code = malloc(n_bytes);
                if (!code)
                        return -ENOMEM;
                if (file_pread_all(fd, code, n_bytes, segment.p_offset + (from - segment.p_vaddr)) < 0)
                        return 0;

                const uint8_t *found = memmem(code, n_bytes, wanted, wanted_bytes);
                if (!found)
                        return 0;
                /* As a label of the lowest rank, it gives way to any symbol. */
                from += (uint64_t)(found - code);
                return symbol_table_add(
                        table, (struct symbol){ .start = from, .end = from + wanted_bytes, .sizeless = true },
                        TRAMPOLINE_NAME, "");
        }
        return 0;
}

/* The section can take more memory than all else, so it is read through a handle that ends here. */
static int add_frame_entries(int fd, enum frame_section section, struct elf_functions *functions)
{
        _cleanup_(elf_endp) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        _cleanup_(frame_entries_done) struct frame_entries entries = { 0 };
        unsigned n_searches = 0;

        int r = frame_entries_read(elf, section, &entries);
        ARRAY_FOREACH(entry, &entries.functions) {
                if (r >= 0 && entry->n_bytes <= TRAMPOLINE_ENTRY_MAX_BYTES &&
                    frame_entry_program(&entries, entry).is_signal && n_searches++ < TRAMPOLINE_ENTRIES_MAX)
                        r = find_trampoline(elf, fd, entry->start, entry->start + entry->n_bytes,
                                            &functions->named);
        }
        elf_end(TAKE_PTR(elf));
        ARRAY_FOREACH(entry, &entries.functions)
                r = r ?: array_append(&functions->unnamed, *entry);
        return r;
}

int elf_add_bounds(int fd, struct elf_functions *functions)
{
        static const char *const single_functions[] = { ".init", ".fini" };
        _cleanup_(elf_endp) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        GElf_Shdr header;

        int r = add_frame_entries(fd, FRAME_SECTION_EH, functions)
                        ?: add_frame_entries(fd, FRAME_SECTION_DEBUG, functions);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(single_functions); i++)
                if (elf_find_section(elf, SHT_PROGBITS, single_functions[i], &header))
                        r = array_append(&functions->unnamed,
                                         (struct frame_entry){ header.sh_addr, (uint32_t)header.sh_size, 0 });

        /* musl has no call frame information for its trampoline. */
        if (r >= 0 && (startswith(functions->label, "libc.musl-") || startswith(functions->label, "ld-musl-") ||
                       streq(functions->label, "libc.so")))
                r = find_trampoline(elf, fd, 0, UINT64_MAX, &functions->named);
        return r;
}

static int compare_bounds(const void *left, const void *right)
{
        const struct frame_entry *a = left, *b = right;

        return (a->start > b->start) - (a->start < b->start)
                       ?: (a->n_bytes < b->n_bytes) - (a->n_bytes > b->n_bytes);
}

void bounds_sort(struct elf_functions *functions)
{
        uint64_t end = 0;
        size_t count = 0;

        array_sort(&functions->unnamed, compare_bounds);
        ARRAY_FOREACH(entry, &functions->unnamed)
                if (entry->start >= end && entry->start + entry->n_bytes > entry->start) {
                        end = entry->start + entry->n_bytes;
                        functions->unnamed.items[count++] = *entry;
                }
        functions->unnamed.count = count;
}

const struct frame_entry *bounds_from(const struct elf_functions *functions, uint64_t address)
{
        const struct frame_entry *entries = functions->unnamed.items;
        size_t low = BISECT(i, 0, functions->unnamed.count, entries[i].start + entries[i].n_bytes <= address);

        return low < functions->unnamed.count ? &entries[low] : NULL;
}

void bounds_drop_named(struct elf_functions *functions)
{
        const struct symbol *symbols = functions->named.symbols.items;
        size_t n_symbols = functions->named.symbols.count, next = 0, count = 0;
        uint64_t named_end = 0;

        ARRAY_FOREACH(entry, &functions->unnamed) {
                for (; next < n_symbols && symbols[next].start <= entry->start; next++)
                        named_end = MAX(named_end, symbols[next].end);
                if (entry->start < named_end)
                        continue;
                if (next < n_symbols)
                        entry->n_bytes = (uint32_t)MIN(entry->n_bytes, symbols[next].start - entry->start);
                functions->unnamed.items[count++] = *entry;
        }
        functions->unnamed.count = count;
}

int widen_trampolines(struct symbol_table *table)
{
        int r = 0;

        for (size_t i = 0, count = table->symbols.count; r >= 0 && i < count; i++) {
                const struct symbol *symbol = &table->symbols.items[i];
                const char *name = symbol_name(table, symbol);
                /* A symbol of its own, so that doing this twice changes nothing. */
                struct symbol lead = { .start = symbol->start - 1, .end = symbol->start, .name = symbol->name };

                if (symbol->end - symbol->start > 1 && symbol->start > 0 &&
                    (streq(name, TRAMPOLINE_NAME) || streq(name, "__kernel_rt_sigreturn")) &&
                    (i == 0 || symbol[-1].end < symbol->start || symbol[-1].sizeless))
                        r = array_append(&table->symbols, lead);
        }
        return r;
}
