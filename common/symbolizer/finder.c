#include "finder.h"

#include "elf-symbols.h"

#include <perfrec/elf.h>
#include <perfrec/file.h>
#include <perfrec/record.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#define DEBUG_FOLDER "/usr/lib/debug"

struct wanted {
        struct build_id id;
        file_test *test;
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
        finder->for_bundle = options->sources == SYMBOLS_FOR_BUNDLE;
        if (!(finder->mounts = remote_mounts_new()))
                return -ENOMEM;
        if (options->sources == SYMBOLS_ANYWHERE && *(getenv(DEBUGINFOD_URLS_ENV_VAR) ?: "") &&
            !(finder->client = debuginfod_begin()))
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
        if (finder->client)
                debuginfod_end(TAKE_PTR(finder->client));
}

void found_file_detach(struct found_file *file)
{
        if (!file->elf)
                return;
        elf_cntl(file->elf, ELF_C_FDDONE);
        closep(&file->fd);
}

void found_file_done(struct found_file *file)
{
        found_file_detach(file);
        elf_end(TAKE_PTR(file->elf));
}

/* NULL unless the file is the wanted one. */
static Elf *begin_wanted(int fd, const struct wanted *wanted)
{
        struct build_id id;

        if (wanted->id.size > 0 &&
            (elf_file_build_id(fd, &id) < 0 || memcmp(id.bytes, wanted->id.bytes, sizeof(id.bytes)) != 0))
                return NULL;

        Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        if (elf && elf_kind(elf) == ELF_K_ELF && wanted->test(elf))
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
        return path[0] == '/' && try_fd(search, remote_mounts_open(search->finder->mounts, path, &filter));
}

/* A folder that the user has named is waited for, like the samples beside it: a mounted bucket may be slow. */
int finder_open_stored(const struct finder *finder, const char *folder, const struct build_id *id,
                       enum symbol_file file)
{
        const char *path = PATH_FORMAT("%s/%s", folder, SYMBOL_PATH(id, file));

        return folder == finder->cache && path[0] == '/'
                       ? remote_mounts_open(finder->mounts, path, &(struct file_filter){ 0 })
                       : regular_file_open(path);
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

static bool try_copies(struct search *search, const char *path)
{
        const struct finder *finder = search->finder;
        const struct build_id *id = &search->wanted.id;
        bool vdso = streq(path, VDSO_NAME);

        return try_stored(search, vdso ? SYMBOL_FILE_VDSO : SYMBOL_FILE_ELF, SYMBOL_FILE_DEBUG) ||
               (vdso && !finder->for_bundle ? try_fd(search, copy_own_vdso()) : try_path(search, path)) ||
               (finder->client &&
                try_fd(search, debuginfod_find_executable(finder->client, id->bytes, id->size, NULL)));
}

static bool try_debug_paths(struct search *search, const char *path)
{
        const char *text = BUILD_ID_TEXT(&search->wanted.id);

        /* The stored copy may have less than the original. */
        return try_path(search, PATH_FORMAT(DEBUG_FOLDER "/.build-id/%.2s/%s.debug", text, text + 2)) ||
               try_path(search, path) || try_path(search, PATH_FORMAT("%s.debug", path)) ||
               try_path(search, PATH_FORMAT(DEBUG_FOLDER "%s.debug", path));
}

static bool try_debug_files(struct search *search, const char *path)
{
        debuginfod_client *client = search->finder->client;
        const struct build_id *id = &search->wanted.id;

        return try_stored(search, SYMBOL_FILE_DEBUG, SYMBOL_FILE_ELF) || try_debug_paths(search, path) ||
               (client && try_fd(search, debuginfod_find_debuginfo(client, id->bytes, id->size, NULL)));
}

struct found_file finder_find(const struct finder *finder, const struct build_id *id, const char *path, bool debug,
                              file_test *test)
{
        struct search search = { finder, { *id, test }, .found.fd = -1 };

        if (id->size == 0)
                (void)(finder->for_bundle || try_path(&search, path));
        else if (debug)
                try_debug_files(&search, path);
        else
                try_copies(&search, path);
        return search.found;
}

/* Debug files and files of names have the headers of the code's sections, but not their content. */
static bool is_whole_binary(Elf *elf)
{
        GElf_Shdr header;

        for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);)
                if (header.sh_type == SHT_PROGBITS && (header.sh_flags & SHF_EXECINSTR))
                        return true;
        return !elf_nextscn(elf, NULL);
}

static int take_fd(struct found_file file)
{
        int fd = file.elf ? TAKE_FD(file.fd) : -ENOENT;

        found_file_done(&file);
        return fd;
}

int finder_open_binary(const struct finder *finder, const struct build_id *id, const char *path)
{
        return take_fd(finder_find(finder, id, path, false, is_whole_binary));
}

static bool has_debug_frame(Elf *elf)
{
        GElf_Shdr header;

        return elf_find_section(elf, SHT_PROGBITS, ".debug_frame", &header) ||
               elf_find_section(elf, SHT_PROGBITS, ".zdebug_frame", &header);
}

int finder_open_debug_frame(const struct finder *finder, const struct build_id *id, const char *path)
{
        return take_fd(finder_find(finder, id, path, true, has_debug_frame));
}

static bool has_symbol_table(Elf *elf)
{
        return elf_find_section(elf, SHT_SYMTAB, NULL, &(GElf_Shdr){ 0 });
}

static bool is_debug_file(Elf *elf)
{
        return has_symbol_table(elf) && !is_whole_binary(elf) &&
               elf_find_section(elf, SHT_PROGBITS, ".debug_info", &(GElf_Shdr){ 0 });
}

/* Returns a descriptor, unless a folder has such a file or no other place has. */
static int find_unstored_debug(const struct finder *finder, const struct build_id *id, const char *path,
                               file_test *test)
{
        struct search search = { finder, { *id, test }, .found.fd = -1 };

        bool found = !try_stored(&search, SYMBOL_FILE_DEBUG, SYMBOL_FILE_ELF) && try_debug_paths(&search, path);
        int fd = found ? TAKE_FD(search.found.fd) : -ENOENT;
        found_file_done(&search.found);
        return fd;
}

void finder_find_unstored(const struct finder *finder, const struct build_id *id, const char *path, int *ret_elf_fd,
                          int *ret_debug_fd)
{
        struct search search = { finder, { *id, is_whole_binary }, .found.fd = -1 };
        bool stored = try_folders(&search, SYMBOL_FILE_ELF, false);

        *ret_elf_fd = !stored && try_path(&search, path) ? TAKE_FD(search.found.fd) : -ENOENT;
        *ret_debug_fd = *ret_elf_fd < 0 ? -ENOENT : find_unstored_debug(finder, id, path, is_debug_file);
        if (*ret_debug_fd < 0 && search.found.elf && !has_symbol_table(search.found.elf))
                *ret_debug_fd = find_unstored_debug(finder, id, path, has_symbol_table);
        found_file_done(&search.found);
}
