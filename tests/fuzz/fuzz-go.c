/* Reads a Go program's table. The smallest real program has a megabyte, so the input is instead a mask of the bits
 * to change in a tiny one. Whatever the table says, libdw must be able to read the DWARF that is made of it. */
#include "fuzz.h"
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <perfrec/elf-copy.h>
#include <perfrec/go-table.h>

#define AT(field) offsetof(struct program, field)
#define SIZE(field) sizeof(((struct program *)NULL)->field)
#define SLICE(field, count) AT(field), count, count
#define SECTION(name, type, field, n_bytes)                                                                        \
        {                                                                                                          \
                name, type, SHF_ALLOC, AT(field), AT(field), n_bytes, 0, 0, 0, 0                                   \
        }
#define CODE 0x10000U

/* The parts that are most worth changing come first. */
struct program {
        Elf64_Ehdr file;
        uint8_t pc_tables[64];
        uint32_t calls[2][4];
        struct {
                uint32_t index[6], function[2][18];
        } functions;
        uint32_t files[2];
        char names[24], paths[16];
        uint64_t header[2], text[3], module[52];
        Elf64_Rela relocation;
        Elf64_Dyn dynamic[3];
        Elf64_Phdr segments[2];
        Elf64_Shdr sections[3];
        char section_names[16];
};

/* clang-format off */
static const struct program valid = {
        .file = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
                  .e_type = ET_DYN, .e_machine = EM_X86_64, .e_version = EV_CURRENT, .e_ehsize = sizeof(Elf64_Ehdr),
                  .e_phoff = AT(segments), .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 2,
                  .e_shoff = AT(sections), .e_shentsize = sizeof(Elf64_Shdr), .e_shnum = 3, .e_shstrndx = 2 },
        .pc_tables = { [1] = 2, 4, 16, 60, 0,                /* the stack */
                       [16] = 2, 16, 2, 16, 1, 32, 0,        /* files */
                       [32] = 20, 8, 2, 8, 90, 16, 89, 32, 0, /* lines */
                       [48] = 0, 16, 2, 8, 2, 8, 3, 32, 0 }, /* no call, the first, the second, none */
        .calls = { { 0, 8, 8, 50 }, { 0, 16, 16, 70 } },
        .functions = { { 0, 24, 64, 96, 128 },
                       { { 0, 0, 0, 0, 1, 16, 32, 3, 0, 9, 4U << 24, 0, 0, 48, ~0U, ~0U, ~0U, 0 },
                         { 64, 8, 0, 0, 1, 16, 32, 0, 0, 50 } } },
        .files = { 0, 8 },
        .names = "main.aa\0main.bb\0main.cc",
        .paths = "/one.go\0/two.go",
        .header = { UINT64_C(0x08010000fffffff1), 2 },
        .text = { 0, 128, CODE },
        .module = { 0, SLICE(names, SIZE(names)), SLICE(files, 2), SLICE(paths, SIZE(paths)),
                    SLICE(pc_tables, SIZE(pc_tables)), SLICE(functions, SIZE(functions)), SLICE(functions, 3),
                    [22] = CODE, [40] = AT(calls), SLICE(text, 1) },
        .relocation = { AT(module), R_X86_64_RELATIVE, AT(header) },
        .dynamic = { { DT_RELA, { AT(relocation) } }, { DT_RELASZ, { SIZE(relocation) } } },
        .segments = { { .p_type = PT_LOAD, .p_filesz = sizeof(struct program), .p_memsz = sizeof(struct program) },
                      { .p_type = PT_DYNAMIC, .p_offset = AT(dynamic), .p_filesz = SIZE(dynamic) } },
        .sections = { [1] = SECTION(1, SHT_PROGBITS, header, AT(relocation) - AT(header)),
                      SECTION(0, SHT_STRTAB, section_names, SIZE(section_names)) },
        .section_names = "\0.noptrdata",
};
/* clang-format on */

DEFINE_CLEANUP(Elf *, elf_end)
DEFINE_CLEANUP(Dwarf *, dwarf_end)

static void check_ranges(int fd)
{
        _cleanup_(elf_endp) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        _cleanup_(go_table_freep) struct go_table *table = NULL;
        struct go_function function;
        uint64_t last_end = 0;

        if (go_table_open(elf, fd, &table) < 0)
                return;
        for (uint32_t i = 0; i < go_table_n_functions(table); i++) {
                if (go_table_function(table, i, &function) < 0)
                        continue;
                require(last_end <= function.entry && function.entry <= function.end);
                last_end = function.end;

                struct go_cursor cursor = go_table_ranges(table, &function, GO_PC_STACK);
                for (uint64_t at = function.entry; go_cursor_next(&cursor) > 0; at = cursor.range.end)
                        require(cursor.range.start == at && at < cursor.range.end &&
                                cursor.range.end <= function.end);
        }
}

/* NOLINTNEXTLINE(misc-no-recursion): the writer bounds the depth. */
static size_t count_calls(Dwarf_Die *parent)
{
        Dwarf_Addr start = 0, end = 0, outer_start = 0, outer_end = 0;
        size_t count = dwarf_tag(parent) == DW_TAG_inlined_subroutine;
        Dwarf_Die child;
        int r;

        require(dwarf_lowpc(parent, &outer_start) == 0 && dwarf_highpc(parent, &outer_end) == 0);
        for (r = dwarf_child(parent, &child); r == 0; r = dwarf_siblingof(&child, &child)) {
                require(dwarf_diename(&child) && dwarf_lowpc(&child, &start) == 0 &&
                        dwarf_highpc(&child, &end) == 0);
                require(outer_start <= start && start < end && end <= outer_end);
                count += count_calls(&child);
        }
        require(r > 0);
        return count;
}

/* Returns the number of inlined calls. */
static size_t check_dwarf(int fd)
{
        _cleanup_(dwarf_endp) Dwarf *dwarf = dwarf_begin(fd, DWARF_C_READ);
        size_t n_calls = 0, n_lines;
        Dwarf_Lines *lines;
        Dwarf_Die die;

        for (Dwarf_CU *unit = NULL; dwarf && dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;) {
                require(dwarf_getsrclines(&die, &lines, &n_lines) == 0 && n_lines > 0);
                n_calls += count_calls(&die);
        }
        return n_calls;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        struct program program = valid;
        bool is_changed = false;

        /* The file's header stays, since it is libelf's to read. */
        for (size_t i = 0; i < MIN(n_bytes, sizeof(program) - sizeof(program.file)); i++) {
                ((uint8_t *)&program)[sizeof(program.file) + i] ^= data[i];
                is_changed |= data[i] != 0;
        }

        _cleanup_close_ int fd = file_of(&program, sizeof(program)), debug_fd = -1, names_fd = file_of(NULL, 0);
        elf_version(EV_CURRENT);
        check_ranges(fd);

        int r = elf_write_names(&fd, &debug_fd, "program", names_fd, &(struct build_id){ .size = 4 });
        size_t n_calls = r >= 0 ? check_dwarf(names_fd) : 0;
        require(is_changed || n_calls == 2);
        return 0;
}
