/* The table is found through the runtime's `moduledata`, since only that is at a known place in every kind of link,
 * and only that has the addresses of the code and of the inlined calls in every version. */
#include <perfrec/elf-section.h>
#include <perfrec/go-table.h>
#include <sys/stat.h>

#define MAGIC_GO_1_18 0xfffffff0U
#define MAGIC_GO_1_20 0xfffffff1U

/* The table of a large program has tens of megabytes, and is read nearly in order. */
#define BLOCK_BYTES 4096U
#define BLOCKS 256U

#define SEGMENTS_MAX 32U
#define TEXT_SECTIONS_MAX 64U
#define CANDIDATES_MAX 8U

#define PCDATA_INLINE_INDEX 2U
#define FUNCDATA_INLINE_TREE 3U

/* The words of moduledata. A slice has three: its address, length and capacity. */
enum {
        MODULE_HEADER = 0,
        MODULE_NAMES = 1,
        MODULE_FILES = 4,
        MODULE_PATHS = 7,
        MODULE_PC_TABLES = 10,
        MODULE_FUNCTIONS = 13,
        MODULE_INDEX = 16,
        MODULE_TEXT = 22,
        MODULE_FIRST_MOVING = 36, /* from here on, places differ between versions */
        MODULE_WORDS = 52,
};

/* The start of the runtime's _func. Go 1.20 put the start line after it. */
struct function_head {
        uint32_t entry, name, arguments, defer_return, pcsp, pcfile, pcln, n_pcdata, first_file;
};

struct function_tail {
        uint8_t id, flags, padding, n_funcdata;
};

/* A part of the file. */
struct area {
        uint64_t offset, n_bytes;
};

/* The linker splits code that is too large for the reach of a branch. Functions are known by their offsets. */
struct text_section {
        uint64_t start, end, address;
};

struct go_table {
        int fd;
        struct area file, relocations, symbols, names, files, paths, pc_tables, functions, funcdata;
        uint32_t n_functions;
        uint8_t word_bytes, instruction_bytes;
        bool has_start_lines;

        size_t n_segments, n_text_sections;
        GElf_Phdr segments[SEGMENTS_MAX];
        struct text_section text_sections[TEXT_SECTIONS_MAX];

        uint64_t block_ends[BLOCKS]; /* in the file; 0 if not read */
        uint8_t blocks[BLOCKS][BLOCK_BYTES];
};

/* Returns how many bytes of the area can be read at *ret, until the next call. */
static size_t peek(struct go_table *table, struct area area, uint64_t offset, const uint8_t **ret)
{
        if (offset >= area.n_bytes)
                return 0;

        uint64_t position = area.offset + offset, start = position - position % BLOCK_BYTES,
                 end = MIN(start + BLOCK_BYTES, table->file.n_bytes);
        size_t slot = (size_t)(position / BLOCK_BYTES % BLOCKS);

        if (table->block_ends[slot] != end) {
                table->block_ends[slot] = 0;
                if (pread(table->fd, table->blocks[slot], end - start, (off_t)start) != (ssize_t)(end - start))
                        return 0;
                table->block_ends[slot] = end;
        }
        *ret = table->blocks[slot] + (position - start);
        return (size_t)MIN(end - position, area.n_bytes - offset);
}

static bool read_bytes(struct go_table *table, struct area area, uint64_t offset, void *ret, size_t n_bytes)
{
        for (size_t done = 0, n; done < n_bytes; done += n) {
                const uint8_t *bytes;

                n = peek(table, area, offset + done, &bytes);
                if (n == 0)
                        return false;
                n = MIN(n, n_bytes - done);
                memcpy((uint8_t *)ret + done, bytes, n);
        }
        return true;
}

static int read_text(struct go_table *table, struct area area, uint64_t offset, char ret[static GO_TEXT_BYTES])
{
        for (size_t done = 0, n; done < GO_TEXT_BYTES - 1; done += n) {
                const uint8_t *bytes;

                n = peek(table, area, offset + done, &bytes);
                if (n == 0)
                        return -EBADMSG;
                n = MIN(n, GO_TEXT_BYTES - 1 - done);
                if (memccpy(ret + done, bytes, 0, n))
                        return 0;
        }
        ret[GO_TEXT_BYTES - 1] = 0;
        return 0;
}

static struct area area_within(struct area whole, uint64_t offset, uint64_t n_bytes)
{
        if (offset >= whole.n_bytes)
                return (struct area){ 0 };
        return (struct area){ whole.offset + offset, MIN(n_bytes, whole.n_bytes - offset) };
}

/* As much of it as is in the file. */
static struct area area_at(const struct go_table *table, uint64_t address, uint64_t n_bytes)
{
        for (const GElf_Phdr *segment = table->segments; segment < table->segments + table->n_segments; segment++)
                if (address - segment->p_vaddr < segment->p_filesz)
                        return area_within(area_within(table->file, segment->p_offset, segment->p_filesz),
                                           address - segment->p_vaddr, n_bytes);
        return (struct area){ 0 };
}

static bool read_words(struct go_table *table, struct area area, uint64_t offset, uint64_t *words, size_t count)
{
        for (size_t i = 0; i < count; i++) {
                words[i] = 0;
                if (!read_bytes(table, area, offset + i * table->word_bytes, &words[i], table->word_bytes))
                        return false;
        }
        return true;
}

/* As the loader finds them, since the store's copy of a program has no sections of these types. */
static void find_relocations(struct go_table *table, struct area dynamic)
{
        uint64_t values[DT_RELASZ + 1] = { 0 };
        Elf64_Dyn entry;

        for (uint64_t at = 0; read_bytes(table, dynamic, at, &entry, sizeof(entry)) && entry.d_tag != DT_NULL;
             at += sizeof(entry))
                if ((uint64_t)entry.d_tag < ELEMENTSOF(values))
                        values[entry.d_tag] = entry.d_un.d_val;
        table->relocations = area_at(table, values[DT_RELA], values[DT_RELASZ]);
        table->symbols = area_at(table, values[DT_SYMTAB], UINT64_MAX);
}

/* In a position-independent file, a pointer may be zero until the loader relocates it. */
static bool read_pointers(struct go_table *table, uint64_t address, uint64_t *words, size_t count)
{
        Elf64_Rela entry;

        if (!read_words(table, area_at(table, address, UINT64_MAX), 0, words, count))
                return false;

        for (uint64_t at = 0; read_bytes(table, table->relocations, at, &entry, sizeof(entry));
             at += sizeof(entry)) {
                uint64_t index = (entry.r_offset - address) / 8, number = ELF64_R_SYM(entry.r_info);
                Elf64_Sym symbol = { 0 };

                if (index >= count)
                        continue;
                if (number != 0 &&
                    !read_bytes(table, table->symbols, number * sizeof(symbol), &symbol, sizeof(symbol)))
                        return false;
                words[index] = symbol.st_value + (uint64_t)entry.r_addend;
        }
        return true;
}

/* The slice of text sections is known by its shape. Before it comes the base of the functions' data and, since
 * Go 1.26 moved that data into the table, the table's end. */
static int read_moving_fields(struct go_table *table, const uint64_t module[static MODULE_WORDS])
{
        uint64_t words[3 * TEXT_SECTIONS_MAX], end = 0;
        const uint64_t *slice = module + MODULE_FIRST_MOVING;

        while (slice[1] == 0 || slice[1] > TEXT_SECTIONS_MAX || slice[1] != slice[2])
                if (++slice + 3 > module + MODULE_WORDS)
                        return -EBADMSG;

        table->n_text_sections = (size_t)slice[1];
        if (!read_pointers(table, slice[0], words, 3 * table->n_text_sections) || words[2] != module[MODULE_TEXT])
                return -EBADMSG;
        for (size_t i = 0; i < table->n_text_sections; i++) {
                struct text_section text = { words[3 * i], words[3 * i + 1], words[3 * i + 2] };

                if (text.end <= text.start || text.address < end || text.address > INT64_MAX ||
                    text.end > table->file.n_bytes || (i > 0 && text.start < table->text_sections[i - 1].end))
                        return -EBADMSG;
                table->text_sections[i] = text;
                end = text.address + (text.end - text.start);
        }

        bool is_in_table = slice[-2] > module[MODULE_FUNCTIONS] && slice[-2] <= slice[-1] &&
                           slice[-2] - module[MODULE_FUNCTIONS] < module[MODULE_FUNCTIONS + 1] + BLOCK_BYTES;
        table->funcdata = area_at(table, is_in_table ? slice[-2] : slice[-1], UINT32_MAX);
        return 0;
}

/* The order bounds all further work by the size of the code. */
static int check_order(struct go_table *table)
{
        uint32_t entry, last = 0;

        for (uint64_t i = 0; i <= table->n_functions; i++) {
                if (!read_bytes(table, table->functions, i * 8, &entry, sizeof(entry)) || entry < last)
                        return -EBADMSG;
                last = entry;
        }
        return 0;
}

static int read_module(struct go_table *table, uint64_t address)
{
        uint64_t module[MODULE_WORDS], n_functions;
        struct {
                uint32_t magic;
                uint8_t padding[2], instruction_bytes, word_bytes;
        } header;

        if (!read_pointers(table, address, module, MODULE_WORDS))
                return -ENODATA;

        struct area start = area_at(table, module[MODULE_HEADER], UINT64_MAX);
        if (!read_bytes(table, start, 0, &header, sizeof(header)) ||
            (header.magic != MAGIC_GO_1_18 && header.magic != MAGIC_GO_1_20))
                return -ENODATA;
        if (header.word_bytes != table->word_bytes || header.instruction_bytes == 0 ||
            !read_words(table, start, sizeof(header), &n_functions, 1) || n_functions >= UINT32_MAX ||
            n_functions + 1 != module[MODULE_INDEX + 1])
                return -EBADMSG;

        table->n_functions = (uint32_t)n_functions;
        table->instruction_bytes = header.instruction_bytes;
        table->has_start_lines = header.magic == MAGIC_GO_1_20;
        table->names = area_at(table, module[MODULE_NAMES], module[MODULE_NAMES + 1]);
        table->files = area_at(table, module[MODULE_FILES], module[MODULE_FILES + 1] * sizeof(uint32_t));
        table->paths = area_at(table, module[MODULE_PATHS], module[MODULE_PATHS + 1]);
        table->pc_tables = area_at(table, module[MODULE_PC_TABLES], module[MODULE_PC_TABLES + 1]);
        table->functions = area_at(table, module[MODULE_FUNCTIONS], module[MODULE_FUNCTIONS + 1]);
        return read_moving_fields(table, module) ?: check_order(table);
}

/* Lengths need no relocation, so they are what can be searched for. */
static bool looks_like_module(struct go_table *table, struct area area, uint64_t offset)
{
        uint64_t sizes[2], last_length = 0;

        for (uint64_t slice = MODULE_NAMES; slice <= MODULE_INDEX; slice += 3) {
                if (!read_words(table, area, offset + (slice + 1) * table->word_bytes, sizes, 2) || sizes[0] == 0 ||
                    sizes[0] != sizes[1] || sizes[0] > table->file.n_bytes)
                        return false;
                if (slice == MODULE_INDEX)
                        break;
                last_length = sizes[0];
        }
        return last_length > sizes[0] * sizeof(struct function_head);
}

static int search_section(struct go_table *table, const GElf_Shdr *section)
{
        struct area area = area_within(table->file, section->sh_offset, section->sh_size);
        unsigned n_candidates = 0;
        int r = -ENODATA;

        for (uint64_t at = 0; r == -ENODATA && at < area.n_bytes && n_candidates < CANDIDATES_MAX;
             at += table->word_bytes)
                if (looks_like_module(table, area, at)) {
                        r = read_module(table, section->sh_addr + at);
                        n_candidates++;
                }
        return r;
}

int go_table_open(Elf *elf, int fd, struct go_table **ret)
{
        GElf_Shdr section;
        GElf_Ehdr header;
        GElf_Phdr segment;
        struct stat status;
        struct area dynamic = { 0 };

        /* Go 1.26 gave moduledata a section of its own. */
        if (BYTE_ORDER != LITTLE_ENDIAN || !gelf_getehdr(elf, &header) || header.e_ident[EI_DATA] != ELFDATA2LSB ||
            (!elf_find_section(elf, SHT_PROGBITS, ".go.module", &section) &&
             !elf_find_section(elf, SHT_PROGBITS, ".noptrdata", &section)))
                return -ENODATA;
        if (fstat(fd, &status) < 0)
                return -errno;

        _cleanup_(go_table_freep) struct go_table *table = calloc(1, sizeof(*table));
        if (!table)
                return -ENOMEM;

        table->fd = fd;
        table->file.n_bytes = (uint64_t)status.st_size;
        table->word_bytes = header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
        for (int i = 0; table->n_segments < SEGMENTS_MAX && gelf_getphdr(elf, i, &segment); i++)
                if (segment.p_type == PT_LOAD)
                        table->segments[table->n_segments++] = segment;
                else if (segment.p_type == PT_DYNAMIC && table->word_bytes == 8)
                        dynamic = area_within(table->file, segment.p_offset, segment.p_filesz);
        find_relocations(table, dynamic);

        int r = search_section(table, &section);
        if (r < 0)
                return r;

        *ret = TAKE_PTR(table);
        return 0;
}

void go_table_free(struct go_table *table)
{
        free(table);
}

size_t go_table_word_bytes(const struct go_table *table)
{
        return table->word_bytes;
}

uint32_t go_table_n_functions(const struct go_table *table)
{
        return table->n_functions;
}

static bool place_function(const struct go_table *table, uint32_t start, uint32_t end, struct go_function *function)
{
        for (size_t i = 0; i < table->n_text_sections; i++) {
                const struct text_section *text = &table->text_sections[i];

                if (start < text->start || start >= text->end || end < start)
                        continue;
                function->entry = text->address + (start - text->start);
                function->end = text->address + (MIN(end, text->end) - text->start);
                return true;
        }
        return false;
}

int go_table_function(struct go_table *table, uint32_t index, struct go_function *ret)
{
        struct go_function function = { .calls = UINT32_MAX };
        struct function_head head;
        struct function_tail tail;
        struct {
                uint32_t start, offset, end;
        } entry;

        if (index >= table->n_functions ||
            !read_bytes(table, table->functions, (uint64_t)index * 8, &entry, sizeof(entry)) ||
            !place_function(table, entry.start, entry.end, &function))
                return -EBADMSG;

        struct area area = area_within(table->functions, entry.offset, UINT64_MAX);
        uint64_t line_bytes = table->has_start_lines ? sizeof(function.start_line) : 0,
                 pcdata = sizeof(head) + line_bytes + sizeof(tail);
        if (!read_bytes(table, area, 0, &head, sizeof(head)) || head.entry != entry.start ||
            head.name >= table->names.n_bytes ||
            !read_bytes(table, area, sizeof(head), &function.start_line, line_bytes) ||
            !read_bytes(table, area, sizeof(head) + line_bytes, &tail, sizeof(tail)))
                return -EBADMSG;

        if (head.n_pcdata > PCDATA_INLINE_INDEX && tail.n_funcdata > FUNCDATA_INLINE_TREE &&
            (!read_bytes(table, area, pcdata + UINT64_C(4) * PCDATA_INLINE_INDEX, &function.pc_tables[GO_PC_INLINE],
                         4) ||
             !read_bytes(table, area, pcdata + 4 * ((uint64_t)head.n_pcdata + FUNCDATA_INLINE_TREE),
                         &function.calls, 4)))
                return -EBADMSG;

        function.name = head.name;
        function.flags = tail.flags;
        function.first_file = head.first_file;
        function.pc_tables[GO_PC_STACK] = head.pcsp;
        function.pc_tables[GO_PC_FILE] = head.pcfile;
        function.pc_tables[GO_PC_LINE] = head.pcln;
        *ret = function;
        return 0;
}

int go_table_call(struct go_table *table, const struct go_function *function, int32_t index, struct go_call *ret)
{
        /* Since Go 1.20: kind, name, site, start line. Before: parent and kind, file, line, name, site. */
        uint32_t fields[5];
        size_t n_bytes = table->has_start_lines ? 16 : 20;

        if (index < 0 || function->calls == UINT32_MAX ||
            !read_bytes(table, table->funcdata, function->calls + (uint64_t)index * n_bytes, fields, n_bytes))
                return -EBADMSG;

        struct go_call call = table->has_start_lines
                                      ? (struct go_call){ function->entry + fields[2], fields[1], fields[3] }
                                      : (struct go_call){ function->entry + fields[4], fields[3], 0 };
        if (call.site >= function->end || call.name >= table->names.n_bytes)
                return -EBADMSG;

        *ret = call;
        return 0;
}

int go_table_name(struct go_table *table, uint32_t name, char ret[static GO_TEXT_BYTES])
{
        return read_text(table, table->names, name, ret);
}

size_t go_table_peek_names(struct go_table *table, uint64_t offset, const uint8_t **ret)
{
        return peek(table, table->names, offset, ret);
}

int go_table_file(struct go_table *table, const struct go_function *function, int32_t index, uint32_t *ret)
{
        uint32_t file;

        if (index < 0 ||
            !read_bytes(table, table->files, (function->first_file + (uint64_t)index) * 4, &file, sizeof(file)) ||
            file >= table->paths.n_bytes)
                return -EBADMSG;

        *ret = file;
        return 0;
}

int go_table_path(struct go_table *table, uint32_t file, char ret[static GO_TEXT_BYTES])
{
        return read_text(table, table->paths, file, ret);
}

struct go_cursor go_table_ranges(struct go_table *table, const struct go_function *function, enum go_pc_table which)
{
        /* A step may cover no bytes, so the function's size alone does not bound their number. */
        return (struct go_cursor){ .range = { function->entry, function->entry, -1 },
                                   .table = table,
                                   .offset = function->pc_tables[which],
                                   .limit = function->end,
                                   .n_steps_left = 2 * (function->end - function->entry) + 8 };
}

static bool read_varint(struct go_cursor *cursor, uint32_t *ret)
{
        const uint8_t *byte;

        *ret = 0;
        for (unsigned shift = 0; shift < 32; shift += 7) {
                if (peek(cursor->table, cursor->table->pc_tables, cursor->offset++, &byte) == 0)
                        return false;
                *ret |= (uint32_t)(*byte & 0x7f) << shift;
                if (*byte < 0x80)
                        return true;
        }
        return false;
}

/* A step is a change of the value, in zig-zag form, and a number of instructions. No change ends the table. */
int go_cursor_next(struct go_cursor *cursor)
{
        struct go_range *range = &cursor->range;
        uint32_t change, n_instructions;

        range->start = range->end;
        while (range->start == range->end) {
                if (cursor->offset == 0 || range->end == cursor->limit)
                        return 0;
                if (cursor->n_steps_left == 0 || !read_varint(cursor, &change))
                        return -EBADMSG;
                if (change == 0 && cursor->has_begun) {
                        cursor->offset = 0;
                        return 0;
                }
                if (!read_varint(cursor, &n_instructions))
                        return -EBADMSG;

                cursor->has_begun = true;
                cursor->n_steps_left--;
                range->value = (int32_t)((uint32_t)range->value + (change & 1 ? ~(change >> 1) : change >> 1));
                range->end = MIN(range->end + (uint64_t)n_instructions * cursor->table->instruction_bytes,
                                 cursor->limit);
        }
        return 1;
}
