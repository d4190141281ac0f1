#include "elf-go.h"
#include "elf-table.h"
#include <linux/fs.h>
#include <perfrec/elf-copy.h>
#include <perfrec/elf.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <xxhash.h>

#define CHUNK_BYTES (128 * KIB)
#define CONTENT_MAX_BYTES (1024 * MIB)
#define NAMES_MAX_BYTES (16 * MIB)
#define SECTION_NAME_USUAL_BYTES 64U
/* Ends an id that was made from content. */
#define CONTENT_ID_MARK "\xc0\x17\xe1\x01"

DEFINE_CLEANUP(XXH3_state_t *, XXH3_freeState)

/* Call frames are small, and unwinding needs them. */
static bool is_dwarf(const struct outline *outline, const GElf_Shdr *section)
{
        const char *name = outline_section_name(outline, section),
                   *kind = startswith(name, ".debug_") ?: startswith(name, ".zdebug_");

        return !(section->sh_flags & SHF_ALLOC) && ((kind && !streq(kind, "frame")) || streq(name, ".gdb_index"));
}

static bool has_content(const GElf_Shdr *section)
{
        return section->sh_type != SHT_NULL && section->sh_type != SHT_NOBITS;
}

int elf_file_debug_facts(int fd, struct elf_debug_facts *ret)
{
        _cleanup_(outline_done) struct outline outline = { 0 };
        struct elf_debug_facts facts = { 0 };

        int r = outline_read(fd, &outline);
        ARRAY_FOREACH(section, &outline.sections) {
                if (section->sh_type == SHT_SYMTAB && section->sh_entsize > 0)
                        facts.n_symbols = (uint32_t)MIN(section->sh_size / section->sh_entsize, UINT32_MAX);
                facts.has_dwarf |= has_content(section) && is_dwarf(&outline, section);
        }
        if (r >= 0)
                *ret = facts;
        return r;
}

/* Anyone can link a program with any id, so a cryptographic hash would protect nothing. */
static int hash_content(int fd, struct build_id *ret)
{
        _cleanup_(XXH3_freeStatep) XXH3_state_t *state = XXH3_createState();
        _cleanup_free_ uint8_t *chunk = malloc(CHUNK_BYTES);
        XXH128_canonical_t hash;
        struct stat status;

        if (!state || !chunk)
                return -ENOMEM;
        if (fstat(fd, &status) < 0)
                return -errno;

        /* Of a huge file, evenly spread parts are read. */
        uint64_t step_bytes =
                ALIGN_TO(MAX((uint64_t)status.st_size, 1), CONTENT_MAX_BYTES) / CONTENT_MAX_BYTES * CHUNK_BYTES;
        XXH3_128bits_reset(state);
        if (step_bytes > CHUNK_BYTES)
                XXH3_128bits_update(state, &status.st_size, sizeof(status.st_size));
        for (uint64_t offset = 0; offset < (uint64_t)status.st_size; offset += step_bytes) {
                size_t n_bytes = (size_t)MIN(CHUNK_BYTES, (uint64_t)status.st_size - offset);
                if (file_pread_all(fd, chunk, n_bytes, offset) < 0)
                        return -EIO;
                XXH3_128bits_update(state, chunk, n_bytes);
        }
        XXH128_canonicalFromHash(&hash, XXH3_128bits_digest(state));

        *ret = build_id_make(&hash, sizeof(hash));
        memcpy(ret->bytes + sizeof(hash), CONTENT_ID_MARK, BUILD_ID_MAX_BYTES - sizeof(hash));
        ret->size = BUILD_ID_MAX_BYTES;
        return 0;
}

int elf_file_id(int fd, struct build_id *ret)
{
        int r = elf_file_build_id(fd, ret);

        return r == -ENODATA ? hash_content(fd, ret) : r;
}

static int transfer(const struct copy *copy, uint64_t from, uint64_t to, uint64_t n_bytes)
{
        _cleanup_free_ uint8_t *chunk = malloc(CHUNK_BYTES);
        int r = chunk ? 0 : -ENOMEM;

        for (uint64_t done = 0; r >= 0 && done < n_bytes; done += CHUNK_BYTES) {
                size_t step = (size_t)MIN(CHUNK_BYTES, n_bytes - done);

                r = file_pread_all(copy->input_fd, chunk, step, from + done);
                if (r >= 0)
                        r = file_pwrite_all(copy->output_fd, chunk, step, to + done);
        }
        return r == -ENODATA ? -ESTALE : r;
}

static int copy_whole(struct copy *copy, uint64_t n_bytes)
{
        copy->n_bytes = n_bytes;
        return ioctl(copy->output_fd, FICLONE, copy->input_fd) == 0 ? 0 : transfer(copy, 0, 0, n_bytes);
}

/* What is loaded stays where it is, and the other sections move up behind it. Every section keeps its number. */
static int copy_without_dwarf(struct copy *copy, struct outline *outline)
{
        const GElf_Ehdr *header = &outline->header;
        uint64_t loaded_bytes = MAX(
                header->e_ehsize, saturating_add(header->e_phoff, (uint64_t)header->e_phnum * header->e_phentsize));

        ARRAY_FOREACH(section, &outline->sections)
                if (has_content(section) && section->sh_flags & SHF_ALLOC)
                        loaded_bytes = MAX(loaded_bytes, saturating_add(section->sh_offset, section->sh_size));
        if (header->e_shnum == 0 || copy_reserve(copy, loaded_bytes) < 0)
                return -EFBIG;

        int r = transfer(copy, 0, 0, loaded_bytes);
        ARRAY_FOREACH(section, &outline->sections) {
                if (r < 0 || !has_content(section) || section->sh_flags & SHF_ALLOC)
                        continue;
                if (is_dwarf(outline, section)) {
                        *section = (GElf_Shdr){ 0 };
                        continue;
                }

                int64_t offset = copy_reserve(copy, section->sh_size);
                r = offset < 0 ? (int)offset
                               : transfer(copy, section->sh_offset, (uint64_t)offset, section->sh_size);
                section->sh_offset = (uint64_t)offset;
        }
        return r;
}

/* So that sections can be added. */
static int load_section_names(int fd, struct outline *outline)
{
        if (outline->sections.count == 0) {
                outline->header.e_shstrndx = 1;
                if (array_append(&outline->sections, (GElf_Shdr){ 0 }) < 0 ||
                    array_append(&outline->sections, (GElf_Shdr){ .sh_type = SHT_STRTAB }) < 0)
                        return -ENOMEM;
        }
        if (outline->header.e_shstrndx >= outline->sections.count)
                return -ENOEXEC;

        const GElf_Shdr *names = &outline->sections.items[outline->header.e_shstrndx];
        if (names->sh_size > NAMES_MAX_BYTES)
                return -ENOEXEC;
        buffer_append_zeroes(&outline->section_names, (size_t)names->sh_size + 1);
        return buffer_status(&outline->section_names)
                       ?: file_pread_all(fd, outline->section_names.data, (size_t)names->sh_size, names->sh_offset);
}

static bool is_table(const struct outline *outline, size_t index)
{
        return index < outline->sections.count && (outline->sections.items[index].sh_type == SHT_SYMTAB ||
                                                   outline->sections.items[index].sh_type == SHT_DYNSYM);
}

static void make_plain(GElf_Shdr *section)
{
        section->sh_type = section->sh_type == SHT_NOBITS ? SHT_NOBITS : SHT_PROGBITS;
        section->sh_flags &= ~(GElf_Xword)SHF_INFO_LINK;
        section->sh_link = section->sh_info = 0;
}

/* perf reads the tables of a whole file before our names, so they make way, with all that refers to them. The bytes
 * stay, as plain sections. The loader goes by the segments, and sees no change. */
static void retire_tables(struct outline *outline)
{
        ARRAY_FOREACH(section, &outline->sections)
                if (is_table(outline, section->sh_link))
                        make_plain(section);
        ARRAY_FOREACH(section, &outline->sections) {
                const char *name = outline_section_name(outline, section);

                if (is_table(outline, (size_t)(section - outline->sections.items)))
                        make_plain(section);
                /* Readers go by names too, so these lose their dot. */
                section->sh_name += streq(name, ".symtab") || streq(name, ".dynsym") || streq(name, ".strtab") ||
                                    streq(name, ".dynstr");
        }
}

static uint64_t measure_table(struct outline *outline, const struct elf_functions *functions)
{
        struct copy nowhere = { .output_fd = -1, .max_bytes = UINT64_MAX };
        size_t n_sections = outline->sections.count;

        (void)table_write(&nowhere, outline, functions);
        outline->sections.count = n_sections;
        buffer_clear(&outline->section_names);
        return nowhere.n_bytes + (n_sections + 4) * (sizeof(GElf_Shdr) + SECTION_NAME_USUAL_BYTES);
}

bool elf_file_misleads_perf(int fd)
{
        _cleanup_(elf_functions_done) struct elf_functions functions = { 0 };

        return elf_functions_read(fd, -1, "", &functions) >= 0 && table_misleads_perf(&functions);
}

static int check_id(int fd, const struct build_id *id, bool *ret_lacks_id)
{
        struct build_id found;

        int r = elf_file_build_id(fd, &found);
        *ret_lacks_id = r == -ENODATA;
        if (*ret_lacks_id)
                r = hash_content(fd, &found);
        return r == -ENOEXEC || r == -ENODATA || (r >= 0 && memcmp(&found, id, sizeof(found)) != 0) ? -ESTALE : r;
}

int elf_copy(int input_fd, const char *file_name, int output_fd, const struct build_id *id,
             const struct build_id *output_id, uint64_t max_bytes)
{
        _cleanup_(outline_done) struct outline outline = { 0 };
        _cleanup_(elf_functions_done) struct elf_functions functions = { 0 };
        struct copy copy = { .input_fd = input_fd, .output_fd = output_fd, .max_bytes = max_bytes };
        bool lacks_id;

        int r = check_id(input_fd, id, &lacks_id) ?: outline_read(input_fd, &outline);
        if (r >= 0 && outline.sections.count > 0)
                r = elf_functions_read(input_fd, -1, file_name, &functions);
        if (r < 0)
                return r;

        /* Without a .symtab here, perf goes on to the file of names, which alone has the lines of such a program.
         */
        bool is_stripped_go = elf_is_stripped_go(outline.elf, input_fd);
        functions.has_symtab &= !is_stripped_go;

        bool adds_table = table_misleads_perf(&functions);
        uint64_t n_bytes = (uint64_t)outline.status.st_size;
        bool whole =
                n_bytes <= max_bytes && (!adds_table || measure_table(&outline, &functions) <= max_bytes - n_bytes);

        if (adds_table || lacks_id)
                r = load_section_names(input_fd, &outline);
        if (r >= 0)
                r = whole ? copy_whole(&copy, n_bytes) : copy_without_dwarf(&copy, &outline);
        if (r >= 0 && !file_is_unchanged(input_fd, &outline.status))
                return -ESTALE;
        if (r >= 0 && adds_table) {
                retire_tables(&outline);
                r = table_write(&copy, &outline, &functions);
        }
        if (r >= 0 && lacks_id)
                r = copy_append_id(&copy, &outline, output_id);
        if (r >= 0 && (!whole || lacks_id || adds_table))
                r = copy_write_headers(&copy, &outline);
        return r < 0 ? r : is_stripped_go;
}
