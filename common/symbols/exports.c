#include <perfrec/exports.h>
#include <perfrec/file.h>

#define HEADERS_MAX 32U
#define DYNAMIC_ENTRIES_MAX 256U
#define CHAIN_MAX 256U
#define NAME_MAX_BYTES 256U

static int read_at(const struct exports *exports, uint64_t address, void *ret, size_t n_bytes)
{
        for (const Elf64_Phdr *segment = exports->segments; segment < exports->segments + exports->n_segments;
             segment++)
                if (address - segment->p_vaddr < segment->p_filesz)
                        return exports->read(exports->context,
                                             exports->loaded_at ? address + exports->bias - exports->loaded_at
                                                                : address - segment->p_vaddr + segment->p_offset,
                                             ret, n_bytes);
        return -EFAULT;
}

/* 0 if it cannot be read. */
static uint32_t read_u32(const struct exports *exports, uint64_t table, uint64_t index)
{
        uint32_t value;

        return read_at(exports, table + index * sizeof(value), &value, sizeof(value)) < 0 ? 0 : value;
}

static int read_dynamic(struct exports *exports, const Elf64_Phdr *dynamic)
{
        Elf64_Dyn entries[DYNAMIC_ENTRIES_MAX];
        size_t count = (size_t)MIN(dynamic->p_filesz / sizeof(*entries), DYNAMIC_ENTRIES_MAX);

        if (read_at(exports, dynamic->p_vaddr, entries, count * sizeof(*entries)) < 0)
                return -ENOEXEC;
        for (const Elf64_Dyn *entry = entries; entry < entries + count && entry->d_tag != DT_NULL; entry++) {
                /* glibc relocates these in memory, and musl does not. */
                uint64_t address = entry->d_un.d_ptr - (entry->d_un.d_ptr >= exports->bias ? exports->bias : 0);

                if (entry->d_tag == DT_SYMTAB)
                        exports->symbols = address;
                else if (entry->d_tag == DT_STRTAB)
                        exports->names = address;
                else if (entry->d_tag == DT_HASH)
                        exports->hash = address;
                else if (entry->d_tag == DT_GNU_HASH)
                        exports->gnu_hash = address;
        }
        return exports->symbols && exports->names && (exports->hash || exports->gnu_hash) ? 0 : -ENOEXEC;
}

int exports_open(struct exports *exports)
{
        Elf64_Phdr headers[HEADERS_MAX];
        const Elf64_Phdr *dynamic = NULL;
        Elf64_Ehdr file;

        if (exports->read(exports->context, 0, &file, sizeof(file)) < 0 ||
            memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || file.e_ident[EI_CLASS] != ELFCLASS64 ||
            file.e_phentsize != sizeof(*headers) || file.e_phnum > HEADERS_MAX ||
            exports->read(exports->context, file.e_phoff, headers, file.e_phnum * sizeof(*headers)) < 0)
                return -ENOEXEC;

        for (const Elf64_Phdr *header = headers; header < headers + file.e_phnum; header++)
                if (header->p_type == PT_DYNAMIC)
                        dynamic = header;
                else if (header->p_type == PT_LOAD && exports->n_segments < EXPORTS_SEGMENTS_MAX)
                        exports->segments[exports->n_segments++] = *header;
        if (!dynamic || exports->n_segments == 0)
                return -ENOEXEC;
        if (exports->loaded_at)
                exports->bias = exports->loaded_at - (exports->segments[0].p_vaddr - exports->segments[0].p_offset);
        return read_dynamic(exports, dynamic);
}

static bool defines(const struct exports *exports, uint32_t index, const char *name, Elf64_Sym *ret)
{
        size_t n_bytes = strlen(name) + 1;
        char found[NAME_MAX_BYTES];

        return n_bytes <= sizeof(found) &&
               read_at(exports, exports->symbols + index * sizeof(*ret), ret, sizeof(*ret)) >= 0 &&
               ret->st_shndx != SHN_UNDEF && read_at(exports, exports->names + ret->st_name, found, n_bytes) >= 0 &&
               memcmp(found, name, n_bytes) == 0;
}

static bool find_by_gnu_hash(const struct exports *exports, const char *name, Elf64_Sym *ret)
{
        struct {
                uint32_t n_buckets, first_index, n_bloom_words, bloom_shift;
        } head;
        uint32_t hash = 5381;

        if (read_at(exports, exports->gnu_hash, &head, sizeof(head)) < 0 || head.n_buckets == 0)
                return false;
        for (const char *next = name; *next; next++)
                hash = hash * 33 + (uint8_t)*next;

        uint64_t buckets = exports->gnu_hash + sizeof(head) + head.n_bloom_words * sizeof(uint64_t);
        uint32_t index = read_u32(exports, buckets, hash % head.n_buckets);
        for (uint32_t i = 0; i < CHAIN_MAX && index != STN_UNDEF; i++, index++) {
                /* Its lowest bit ends the chain. */
                uint32_t stored = read_u32(exports, buckets, (uint64_t)head.n_buckets + index - head.first_index);

                if ((stored | 1) == (hash | 1) && defines(exports, index, name, ret))
                        return true;
                if (stored & 1)
                        break;
        }
        return false;
}

static bool find_by_sysv_hash(const struct exports *exports, const char *name, Elf64_Sym *ret)
{
        uint32_t n_buckets = read_u32(exports, exports->hash, 0), hash = 0;
        uint64_t buckets = exports->hash + 2 * sizeof(uint32_t);

        for (const char *next = name; *next; next++) {
                hash = (hash << 4) + (uint8_t)*next;
                hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
        }

        uint32_t index = n_buckets > 0 ? read_u32(exports, buckets, hash % n_buckets) : STN_UNDEF;
        for (uint32_t i = 0; i < CHAIN_MAX && index != STN_UNDEF; i++) {
                if (defines(exports, index, name, ret))
                        return true;
                index = read_u32(exports, buckets, (uint64_t)n_buckets + index);
        }
        return false;
}

bool exports_find(const struct exports *exports, const char *name, Elf64_Sym *ret)
{
        return (exports->gnu_hash ? find_by_gnu_hash : find_by_sysv_hash)(exports, name, ret);
}

static int read_file(void *context, uint64_t offset, void *ret, size_t n_bytes)
{
        return file_pread_all(*(const int *)context, ret, n_bytes, offset);
}

enum runtime_kind elf_file_runtime(int fd)
{
        struct exports exports = { .read = read_file, .context = &fd };
        Elf64_Sym symbol;

        if (exports_open(&exports) >= 0)
                for (enum runtime_kind kind = RUNTIME_NONE + 1; kind < RUNTIME_KINDS; kind++)
                        if (exports_find(&exports, runtime_names[kind].symbol, &symbol))
                                return kind;
        return RUNTIME_NONE;
}
