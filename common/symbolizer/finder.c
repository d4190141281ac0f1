#include "finder.h"

#include "debug-sections.h"
#include "elf-symbols.h"

#include <perfrec/elf-copy.h>
#include <perfrec/elf.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/record.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#define CRC_MAX_BYTES (16 * GIB)

/* What shows that a file is the wanted one, if no build-id does. */
enum proof {
        PROOF_CONTENT, /* that the id was made of; any file will do for an empty id */
        PROOF_CRC,
        PROOF_DWZ_ID,
        PROOF_NONE,
};

struct wanted {
        struct build_id id;
        file_test *test;
        enum proof proof;
        uint32_t crc;
};

struct search {
        const struct finder *finder;
        struct wanted wanted;
        struct found_file found;
};

int finder_init(struct finder *finder, const struct symbolizer_options *options)
{
        const char *cache = getenv("PERF_BUILDID_DIR"), *home = getenv("HOME");

        elf_version(EV_CURRENT);
        finder->open_stored = options->open_stored;
        finder->for_bundle = options->sources == SYMBOLS_FOR_BUNDLE || options->open_stored;
        if (!(finder->mounts = remote_mounts_new()))
                return -ENOMEM;
        if (options->open_stored)
                return strings_add(&finder->folders, "");
        if (options->sources == SYMBOLS_ANYWHERE && servers_new(&finder->servers) < 0)
                return -ENOMEM;

        int r = strings_extend(&finder->folders, &options->folders);
        if (r < 0 || finder->for_bundle || !(cache || home))
                return r;
        r = strings_add(&finder->folders, cache ?: PATH_FORMAT("%s/.debug", home));
        if (r >= 0)
                finder->cache = finder->folders.items[finder->folders.count - 1];
        return r;
}

void finder_done(struct finder *finder)
{
        strings_done(&finder->folders);
        remote_mounts_free(TAKE_PTR(finder->mounts));
        servers_free(TAKE_PTR(finder->servers));
}

void found_file_done(struct found_file *file)
{
        if (!file->elf)
                return;
        elf_end(TAKE_PTR(file->elf));
        closep(&file->fd);
}

int found_file_take_fd(struct found_file file)
{
        int fd = file.elf ? TAKE_FD(file.fd) : -ENOENT;

        found_file_done(&file);
        return fd;
}

/* perf's files may not tell an id's size. */
static bool have_same_bytes(const struct build_id *a, const struct build_id *b)
{
        return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

static bool is_build_id(const struct build_id *id)
{
        return id->size > 0 && !build_id_is_made_up(id);
}

static bool is_proven(int fd, const struct wanted *wanted)
{
        struct debug_links links;
        struct build_id id;
        uint32_t crc;

        if (elf_file_build_id(fd, &id) >= 0 && wanted->id.size > 0 &&
            (have_same_bytes(&id, &wanted->id) || (is_build_id(&wanted->id) && wanted->proof != PROOF_DWZ_ID)))
                return have_same_bytes(&id, &wanted->id);

        switch (wanted->proof) {
        case PROOF_CONTENT:
                return wanted->id.size == 0 || (!is_build_id(&wanted->id) && elf_file_id(fd, &id) >= 0 &&
                                                have_same_bytes(&id, &wanted->id));
        case PROOF_CRC:
                return elf_file_crc(fd, CRC_MAX_BYTES, &crc) >= 0 && crc == wanted->crc;
        case PROOF_DWZ_ID:
                links = elf_file_debug_links(fd);
                return links.is_dwz_file && have_same_bytes(&links.dwz_id, &wanted->id);
        default:
                return false;
        }
}

/* NULL unless the file is the wanted one. */
static Elf *begin_wanted(int fd, const struct wanted *wanted)
{
        Elf *elf = elf_begin(fd, ELF_C_READ, NULL);

        if (elf && elf_kind(elf) == ELF_K_ELF && wanted->test(elf) && is_proven(fd, wanted))
                return elf;
        elf_end(elf);
        return NULL;
}

static bool is_wanted(int fd, const void *wanted)
{
        Elf *elf = begin_wanted(fd, wanted);
        bool found = elf;

        elf_end(elf);
        return found;
}

/* Takes the descriptor, which may be an error. */
static bool try_fd(struct search *search, int taken_fd)
{
        _cleanup_close_ int fd = taken_fd;

        Elf *elf = fd < 0 ? NULL : begin_wanted(fd, &search->wanted);
        if (elf)
                search->found = (struct found_file){ elf, TAKE_FD(fd) };
        return elf;
}

static bool try_path(struct search *search, const char *path)
{
        struct file_filter filter = { .accepts = is_wanted };

        _Static_assert(sizeof(search->wanted) <= sizeof(filter.context), "the filter has room");
        memcpy(filter.context, &search->wanted, sizeof(search->wanted));
        return path[0] == '/' && !search->finder->open_stored &&
               try_fd(search, remote_mounts_open(search->finder->mounts, path, &filter));
}

static bool try_paths(struct search *search, const struct strings *paths)
{
        ARRAY_FOREACH(path, paths)
                if (try_path(search, *path))
                        return true;
        return false;
}

/* A folder that the user has named is waited for, like the samples beside it: a mounted bucket may be slow. */
int finder_open_stored(const struct finder *finder, const char *folder, const struct build_id *id,
                       enum symbol_file file)
{
        if (finder->open_stored)
                return finder->open_stored(id, file);

        const char *path = PATH_FORMAT("%s/%s", folder, SYMBOL_PATH(id, file));
        return folder == finder->cache && path[0] == '/'
                       ? remote_mounts_open(finder->mounts, path, &(struct file_filter){ 0 })
                       : regular_file_open(path);
}

uint64_t finder_stored_bytes(const struct finder *finder, const struct build_id *id)
{
        uint64_t n_bytes = 0;
        struct stat status;

        if (finder->open_stored || id->size == 0)
                return 0;
        ARRAY_FOREACH(folder, &finder->folders)
                for (enum symbol_file file = 0; *folder != finder->cache && file < SYMBOL_FILE_KINDS; file++)
                        if (stat(PATH_FORMAT("%s/%s", *folder, SYMBOL_PATH(id, file)), &status) >= 0)
                                n_bytes += (uint64_t)status.st_size;
        return n_bytes;
}

void finder_read_id(const struct finder *finder, const char *path, struct build_id *ret)
{
        if (finder->for_bundle || path[0] != '/')
                return;

        _cleanup_close_ int fd = remote_mounts_open(finder->mounts, path, &(struct file_filter){ 0 });
        if (fd >= 0)
                (void)elf_file_build_id(fd, ret);
}

/* All of the stores come before perf's cache, which may be in a home that does not answer. */
static bool try_folders(struct search *search, enum symbol_file file, bool cache)
{
        const struct finder *finder = search->finder;

        ARRAY_FOREACH(folder, &finder->folders)
                if ((*folder == finder->cache) == cache &&
                    try_fd(search, finder_open_stored(finder, *folder, &search->wanted.id, file)))
                        return true;
        return false;
}

static bool try_stored(struct search *search, enum symbol_file first, enum symbol_file second)
{
        return try_folders(search, first, false) || try_folders(search, second, false) ||
               try_folders(search, first, true) || try_folders(search, second, true);
}

/* The section headers are the last part of the image. */
static int copy_own_vdso(void)
{
        const Elf64_Ehdr *header = u64map_pointer(getauxval(AT_SYSINFO_EHDR));
        _cleanup_close_ int fd = memfd_create("vdso", MFD_CLOEXEC);

        if (fd < 0 || !header || header->e_ident[EI_CLASS] != ELFCLASS64)
                return -ENOENT;
        return file_pwrite_all(fd, header, header->e_shoff + (size_t)header->e_shnum * header->e_shentsize, 0)
                       ?: TAKE_FD(fd);
}

/* What was fetched before, by us or by a debugger, is of use even if no server may be asked. */
static bool try_servers(struct search *search, enum served_file file)
{
        const struct finder *finder = search->finder;
        const struct build_id *id = &search->wanted.id;
        _cleanup_(strings_done) struct strings paths = { 0 };

        if (finder->for_bundle || !is_build_id(id))
                return false;
        (void)servers_list_cached(&paths, id, file);
        return try_paths(search, &paths) || try_fd(search, servers_fetch(finder->servers, id, file));
}

static bool try_copies(struct search *search, const char *path)
{
        bool vdso = streq(path, VDSO_NAME);

        return try_stored(search, vdso ? SYMBOL_FILE_VDSO : SYMBOL_FILE_ELF, SYMBOL_FILE_DEBUG) ||
               (vdso && !search->finder->for_bundle ? try_fd(search, copy_own_vdso()) : try_path(search, path)) ||
               try_servers(search, SERVED_BINARY);
}

static bool has_debug_link(Elf *elf)
{
        return elf_find_section(elf, SHT_PROGBITS, ".gnu_debuglink", &(GElf_Shdr){ 0 });
}

/* Without memory, fewer places are tried. */
static bool try_debug_paths(struct search *search, const char *path)
{
        const struct build_id *id = &search->wanted.id;
        struct search binary = { search->finder, { *id, .test = has_debug_link }, .found.fd = -1 };
        _cleanup_(strings_done) struct strings paths = { 0 };
        struct debug_links links = { 0 };

        /* The stored copy may have less than the original. */
        if (try_path(search, path))
                return true;
        if ((id->size > 0 && try_stored(&binary, SYMBOL_FILE_ELF, SYMBOL_FILE_DEBUG)) || try_path(&binary, path))
                links = elf_file_debug_links(binary.found.fd);
        found_file_done(&binary.found);

        search->wanted.proof = links.name[0] ? PROOF_CRC : PROOF_NONE;
        search->wanted.crc = links.crc;
        (void)debug_file_paths(&paths, path, id, links.name);
        return try_paths(search, &paths);
}

struct found_file finder_find(const struct finder *finder, const struct build_id *id, const char *path, bool debug,
                              file_test *test)
{
        struct search search = { finder, { *id, .test = test }, .found.fd = -1 };

        if (id->size == 0)
                (void)(finder->for_bundle || (debug ? try_debug_paths : try_path)(&search, path));
        else if (debug)
                (void)(try_stored(&search, SYMBOL_FILE_DEBUG, SYMBOL_FILE_ELF) || try_debug_paths(&search, path) ||
                       try_servers(&search, SERVED_DEBUG_FILE));
        else
                try_copies(&search, path);
        return search.found;
}

struct found_file finder_find_stored(const struct finder *finder, const struct build_id *id, enum symbol_file file,
                                     file_test *test)
{
        struct search search = { finder, { *id, .test = test }, .found.fd = -1 };

        try_folders(&search, file, false);
        return search.found;
}

struct found_file finder_find_at(const struct finder *finder, const struct build_id *id, const char *path,
                                 file_test *test)
{
        struct search search = { finder, { *id, .test = test }, .found.fd = -1 };

        try_path(&search, path);
        return search.found;
}

/* Debug files and files of names have the headers of the code's sections, but not their content. */
bool elf_is_whole_binary(Elf *elf)
{
        GElf_Shdr header;

        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);)
                if (header.sh_type == SHT_PROGBITS && (header.sh_flags & SHF_EXECINSTR))
                        return true;
        return !elf_nextscn(elf, NULL);
}

int finder_open_binary(const struct finder *finder, const struct build_id *id, const char *path)
{
        return found_file_take_fd(finder_find(finder, id, path, false, elf_is_whole_binary));
}

static bool has_debug_frame(Elf *elf)
{
        GElf_Shdr header;

        return elf_find_section(elf, SHT_PROGBITS, ".debug_frame", &header) ||
               elf_find_section(elf, SHT_PROGBITS, ".zdebug_frame", &header);
}

int finder_open_debug_frame(const struct finder *finder, const struct build_id *id, const char *path)
{
        return found_file_take_fd(finder_find(finder, id, path, true, has_debug_frame));
}

char *found_file_path(const struct found_file *file, char path[static PATH_MAX])
{
        ssize_t length = readlink(PATH_FORMAT("/proc/self/fd/%d", file->fd), path, PATH_MAX - 1);

        path[MAX(length, 0)] = '\0';
        return path;
}

static bool has_dwarf_of_others(Elf *elf)
{
        return elf_has_debug_section(elf, DEBUG_INFO) || elf_has_debug_section(elf, DEBUG_STR);
}

int finder_open_dwz(const struct finder *finder, const struct build_id *id, const char *path,
                    const struct found_file *debug)
{
        struct debug_links links = elf_file_debug_links(debug->fd);
        struct search search = { finder,
                                 { links.dwz_id, has_dwarf_of_others, .proof = PROOF_DWZ_ID },
                                 .found.fd = -1 };
        _cleanup_(strings_done) struct strings paths = { 0 };
        char debug_path[PATH_MAX];

        if (links.dwz_id.size == 0)
                return -ENOENT;
        ARRAY_FOREACH(folder, &finder->folders)
                if (id->size > 0 && try_fd(&search, finder_open_stored(finder, *folder, id, SYMBOL_FILE_DWZ)))
                        return found_file_take_fd(search.found);

        /* The debug file may be a copy of the binary, or of a file near it. */
        (void)(dwz_file_paths(&paths, found_file_path(debug, debug_path), &links) ||
               dwz_file_paths(&paths, path, &links) ||
               dwz_file_paths(&paths, PATH_FORMAT("%.*s.debug/", (int)(basename(path) - path), path), &links));
        (void)(try_stored(&search, SYMBOL_FILE_DEBUG, SYMBOL_FILE_ELF) || try_paths(&search, &paths) ||
               try_servers(&search, SERVED_DEBUG_FILE));
        return found_file_take_fd(search.found);
}
