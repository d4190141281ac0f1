#include "go-names.h"

#include "elf-go.h"
#include "elf-symbols.h"

#include <fcntl.h>
#include <perfrec/elf-copy.h>
#include <perfrec/elf.h>
#include <sys/mman.h>

bool is_go_names(Elf *elf)
{
        GElf_Shdr header;

        return elf_find_section(elf, SHT_NOBITS, NAMES_SECTION_NAME, &header) &&
               elf_find_section(elf, SHT_PROGBITS, ".debug_info", &header);
}

/* Takes the descriptor, which may be an error. */
static bool try_names(struct found_file *file, int taken_fd, const struct build_id *id)
{
        _cleanup_close_ int fd = taken_fd;
        struct build_id found;

        if (fd < 0 || (id->size > 0 && (elf_file_build_id(fd, &found) < 0 ||
                                        memcmp(found.bytes, id->bytes, sizeof(id->bytes)) != 0)))
                return false;

        Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
        if (!elf || !is_go_names(elf)) {
                elf_end(elf);
                return false;
        }
        found_file_done(file);
        *file = (struct found_file){ .elf = elf, .fd = TAKE_FD(fd) };
        return true;
}

static int make_names(int binary_fd, const struct build_id *id, const char *path)
{
        _cleanup_close_ int input_fd = fcntl(binary_fd, F_DUPFD_CLOEXEC, 0), debug_fd = -1,
                            fd = memfd_create("names", MFD_CLOEXEC);

        if (input_fd < 0 || fd < 0)
                return -errno;
        return elf_write_names(&input_fd, &debug_fd, basename(path), fd, id) ?: TAKE_FD(fd);
}

void go_names_substitute(struct found_file *file, const struct finder *finder, const struct build_id *id,
                         const char *path)
{
        if (!file->elf || !elf_is_stripped_go(file->elf, file->fd))
                return;

        ARRAY_FOREACH(folder, &finder->folders)
                if (id->size > 0 && try_names(file, finder_open_stored(finder, *folder, id, SYMBOL_FILE_DEBUG), id))
                        return;
        try_names(file, make_names(file->fd, id, path), id);
}
