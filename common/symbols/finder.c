#include "finder.h"

#include <perfrec/elf.h>
#include <perfrec/file.h>
#include <perfrec/record.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define DEBUG_FOLDER "/usr/lib/debug"

struct search {
        const struct build_id *id;
        file_test *test;
        bool only_folders;
        struct found_file found;
};

int finder_init(struct finder *finder, const struct symbolizer_options *options)
{
        const char *cache = getenv("PERF_BUILDID_DIR"), *home = getenv("HOME");

        elf_version(EV_CURRENT);
        finder->only_folders = options->sources == SYMBOLS_IN_FOLDERS;
        if (options->sources == SYMBOLS_ANYWHERE && *(getenv(DEBUGINFOD_URLS_ENV_VAR) ?: "") &&
            !(finder->client = debuginfod_begin()))
                return -ENOMEM;

        int r = strings_extend(&finder->folders, &options->folders);
        if (r >= 0 && !finder->only_folders && (cache || home))
                r = strings_add(&finder->folders, cache ?: PATH_FORMAT("%s/.debug", home));
        return r;
}

void finder_done(struct finder *finder)
{
        strings_done(&finder->folders);
        if (finder->client)
                debuginfod_end(TAKE_PTR(finder->client));
}

/* A path from a recording may lead to a device, which must not even be opened. */
int regular_file_open(const char *path)
{
        struct stat status;

        if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
                return -ENOENT;

        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        return fd < 0 ? -errno : fd;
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

/* Takes the descriptor, which may be an error. */
static bool try_fd(struct search *search, int taken_fd)
{
        _cleanup_close_ int fd = taken_fd;
        struct build_id id;

        if (fd < 0 || (search->id->size > 0 && (elf_file_build_id(fd, &id) < 0 ||
                                                memcmp(id.bytes, search->id->bytes, sizeof(id.bytes)) != 0)))
                return false;

        Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        if (!elf || elf_kind(elf) != ELF_K_ELF || !search->test(elf)) {
                elf_end(elf);
                return false;
        }
        search->found = (struct found_file){ elf, TAKE_FD(fd) };
        return true;
}

static bool try_path(struct search *search, const char *path)
{
        return !search->only_folders && path[0] == '/' && try_fd(search, regular_file_open(path));
}

static bool try_folders(struct search *search, const struct finder *finder, enum symbol_file file)
{
        ARRAY_FOREACH(folder, &finder->folders)
                if (try_fd(search, regular_file_open(PATH_FORMAT("%s/%s", *folder, SYMBOL_PATH(search->id, file)))))
                        return true;
        return false;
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

static bool try_copies(struct search *search, const struct finder *finder, const char *path)
{
        const struct build_id *id = search->id;
        bool vdso = streq(path, VDSO_NAME);

        return try_folders(search, finder, vdso ? SYMBOL_FILE_VDSO : SYMBOL_FILE_ELF) ||
               (vdso && !search->only_folders ? try_fd(search, copy_own_vdso()) : try_path(search, path)) ||
               (finder->client &&
                try_fd(search, debuginfod_find_executable(finder->client, id->bytes, id->size, NULL)));
}

static bool try_debug_files(struct search *search, const struct finder *finder, const char *path)
{
        const struct build_id *id = search->id;
        const char *text = BUILD_ID_TEXT(id);

        /* The stored copy may have less than the original. */
        return try_folders(search, finder, SYMBOL_FILE_DEBUG) || try_folders(search, finder, SYMBOL_FILE_ELF) ||
               try_path(search, PATH_FORMAT(DEBUG_FOLDER "/.build-id/%.2s/%s.debug", text, text + 2)) ||
               try_path(search, path) || try_path(search, PATH_FORMAT("%s.debug", path)) ||
               try_path(search, PATH_FORMAT(DEBUG_FOLDER "%s.debug", path)) ||
               (finder->client &&
                try_fd(search, debuginfod_find_debuginfo(finder->client, id->bytes, id->size, NULL)));
}

struct found_file finder_find(const struct finder *finder, const struct build_id *id, const char *path, bool debug,
                              file_test *test)
{
        struct search search = { .id = id, .test = test, .only_folders = finder->only_folders, .found.fd = -1 };

        if (id->size == 0)
                try_path(&search, path);
        else if (debug)
                try_debug_files(&search, finder, path);
        else
                try_copies(&search, finder, path);
        return search.found;
}
