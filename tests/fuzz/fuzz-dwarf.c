/* Reads any bytes as a debug file, and as the common file and the split units of that. */
#include "fuzz.h"
#include "source-index.h"
#include <perfrec/debug-files.h>

/* The seeds have their code here. */
#define CODE_START 0x1000U
#define CODE_BYTES 0x400U
#define STEP_BYTES 7U

static int list_files(_unused_ void *context, const char *dwo_name, const char *folder, struct strings *names)
{
        return dwo_file_paths(names, "/bin/program", dwo_name, folder);
}

static int open_file(void *fd, const char *name)
{
        require(name[0] == '/');
        return fcntl(*(int *)fd, F_DUPFD_CLOEXEC, 0);
}

static void read_source(int fd, int dwz_fd)
{
        struct symbol_frame frames[SYMBOL_FRAMES_MAX];
        struct source_index *index;

        require(source_index_new(fd, dwz_fd, (struct split_files){ list_files, open_file, &fd }, &index) >= 0);
        for (uint64_t address = CODE_START; address < CODE_START + CODE_BYTES; address += STEP_BYTES) {
                int count = source_index_find(index, address, frames);

                require(count >= 1 && count <= (int)SYMBOL_FRAMES_MAX && !frames[count - 1].name);
                for (int i = 0; i < count; i++) {
                        require(i == count - 1 || (strlen(frames[i].name) > 0 && frames[i].system_name));
                        require(strlen(frames[i].file ?: "") < INT_MAX);
                }
        }
        source_index_free(index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_(strings_done) struct strings paths = { 0 };
        _cleanup_close_ int fd = file_of(data, n_bytes);
        struct debug_links links = elf_file_debug_links(fd);

        require(debug_file_paths(&paths, "/usr/bin/program", &links.dwz_id, links.name) >= 0 &&
                dwz_file_paths(&paths, "/usr/bin/program", &links) >= 0);
        read_source(fd, links.dwz_id.size > 0 ? fd : -ENOENT);

        require(elf_file_relink(fd) >= 0 && lseek(fd, 0, SEEK_END) == (off_t)n_bytes);
        return 0;
}
