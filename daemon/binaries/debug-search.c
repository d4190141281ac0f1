#include "binaries/debug-search.h"
#include "binaries/access.h"
#include <perfrec/quantity.h>

/* Of the files that one search reads whole. Their owner chooses their size, and other programs wait meanwhile. */
#define CRC_MAX_BYTES GIB

struct search {
        struct helpers *helpers;
        const struct file_facts *facts; /* of the binary */
        struct debug_links links;       /* of the file that refers to the wanted one */
        bool (*is_wanted)(struct search *search, struct debug_file *found);
        uint64_t crc_bytes_left;
        struct u64map tried; /* by device and inode */
};

static void search_done(struct search *search)
{
        u64map_done(&search->tried);
}

/* A file without a build-id is read whole, and a debug file can be far larger than any binary. */
static int ask(struct helpers *helpers, struct elf_request request, struct mapped_file *file, struct elf_reply *ret)
{
        return helpers_ask(helpers,
                           (struct helper_call){ request, .input = file, .output_fd = -1, .may_take_long = true },
                           ret);
}

static struct debug_links read_links(struct helpers *helpers, struct mapped_file *file)
{
        struct elf_reply reply = { 0 };

        (void)helpers_ask(helpers,
                          (struct helper_call){ { .kind = ELF_REQUEST_BUILD_ID }, .input = file, .output_fd = -1 },
                          &reply);
        return reply.links;
}

static bool has_linked_crc(struct search *search, struct mapped_file *file)
{
        const struct elf_request request = { .kind = ELF_REQUEST_CRC, .max_bytes = file->version.size_bytes };
        struct elf_reply reply;

        if (!search->links.name[0] || request.max_bytes > search->crc_bytes_left)
                return false;
        search->crc_bytes_left -= request.max_bytes;
        return ask(search->helpers, request, file, &reply) >= 0 && reply.crc == search->links.crc;
}

/* The CRC decides only where two build-ids cannot. */
static bool is_debug_file(struct search *search, struct debug_file *found)
{
        const struct build_id *id = &search->facts->file_id;

        if (found->quality == QUALITY_STRIPPED)
                return false;
        if (found->id.size > 0 && build_id_equal(&found->id, id))
                return true;
        return (build_id_is_made_up(id) || found->id.size == 0 || build_id_is_made_up(&found->id)) &&
               has_linked_crc(search, &found->file);
}

static bool is_dwz_file(struct search *search, struct debug_file *found)
{
        return found->has_dwarf &&
               build_id_equal(found->links.is_dwz_file ? &found->links.dwz_id : &found->id, &search->links.dwz_id);
}

/* A package has no id. Readers check that of each unit. */
static bool is_package(_unused_ struct search *search, struct debug_file *found)
{
        return found->has_dwarf;
}

static bool is_untried(struct search *search, const struct mapped_file *file)
{
        uint64_t key = hash_bytes(file->version.device, &file->version.inode, sizeof(file->version.inode));

        return !u64map_get(&search->tried, key) && u64map_put(&search->tried, key, true) >= 0;
}

static struct debug_file try_file(struct search *search, int path_fd)
{
        struct debug_file found = { .file = MAPPED_FILE_NONE };
        struct elf_reply reply;

        if (mapped_file_from_fd(path_fd, &found.file) >= 0 &&
            (found.file.owner == 0 || found.file.owner == search->facts->owner) &&
            is_untried(search, &found.file) &&
            ask(search->helpers, (struct elf_request){ .kind = ELF_REQUEST_BUILD_ID }, &found.file, &reply) >= 0) {
                found = (struct debug_file){ found.file, reply.id, reply.links,
                                             symbol_quality(reply.debug.n_symbols, reply.debug.has_dwarf),
                                             reply.debug.has_dwarf };
                if (search->is_wanted(search, &found) &&
                    (found.id.size > 0 || ask(search->helpers, (struct elf_request){ .kind = ELF_REQUEST_FILE_ID },
                                              &found.file, &reply) >= 0)) {
                        found.id = reply.id;
                        return found;
                }
        }
        debug_file_done(&found);
        return (struct debug_file){ .file = MAPPED_FILE_NONE };
}

static bool is_same_root(int own_fd, int other_fd)
{
        struct stat own, other;

        return is_on_same_mount(own_fd, other_fd) && fstat(own_fd, &own) >= 0 && fstat(other_fd, &other) >= 0 &&
               own.st_ino == other.st_ino;
}

/* Under another root, the binary's folder may be anything here. So only our own debug folder is searched too. */
static struct debug_file try_paths(struct search *search, const struct strings *paths,
                                   const struct mapped_file *binary, const char *binary_path)
{
        _cleanup_close_ int own_fd = open("/", O_PATH | O_CLOEXEC);
        int root_fd = binary->root_fd < 0 || is_same_root(own_fd, binary->root_fd) ? own_fd : binary->root_fd;
        struct debug_file found = { .file = MAPPED_FILE_NONE };
        const char *name = basename(binary_path);

        for (size_t i = 0; found.file.path_fd < 0 && i < paths->count; i++) {
                const char *path = paths->items[i];

                found = try_file(search, access_open_in_root(root_fd, path, binary, name));
                if (found.file.path_fd < 0 && root_fd != own_fd && startswith(path, DEBUG_FOLDER "/") &&
                    !strstr(path, "/../"))
                        found = try_file(search, access_open_in_root(own_fd, path, binary, name));
        }
        return found;
}

static struct debug_file find(struct helpers *helpers, struct mapped_file *binary, const struct file_facts *facts,
                              const char *path, uint64_t crc_bytes)
{
        _cleanup_(search_done) struct search search = { helpers, facts, .is_wanted = is_debug_file,
                                                        .crc_bytes_left = crc_bytes };
        _cleanup_(strings_done) struct strings paths = { 0 };

        if (facts->has_debug_link)
                search.links = read_links(helpers, binary);
        /* Without memory, fewer places are tried. */
        if (facts->has_debug_link || !build_id_is_made_up(&facts->file_id))
                (void)debug_file_paths(&paths, path, &facts->file_id, search.links.name);
        return try_paths(&search, &paths, binary, path);
}

struct debug_file debug_file_find(struct helpers *helpers, struct mapped_file *binary,
                                  const struct file_facts *facts, const char *path)
{
        return find(helpers, binary, facts, path, CRC_MAX_BYTES);
}

struct debug_file debug_file_find_by_id(struct helpers *helpers, struct mapped_file *binary,
                                        const struct file_facts *facts, const char *path)
{
        return find(helpers, binary, facts, path, 0);
}

struct debug_file debug_file_check(struct helpers *helpers, int path_fd, const struct file_facts *facts)
{
        _cleanup_(search_done) struct search search = { helpers, facts, .is_wanted = is_debug_file };

        return try_file(&search, path_fd);
}

/* With links resolved, as its own root has it. That of a chroot is before it, and is taken off. */
static const char *locate(const struct mapped_file *file, int root_fd, char path[static PATH_MAX])
{
        char root[PATH_MAX] = "";

        path[MAX(readlink(FD_PATH(file->path_fd), path, PATH_MAX - 1), 0)] = '\0';
        const char *rest = readlink(FD_PATH(root_fd), root, sizeof(root) - 1) > 0 ? startswith(path, root) : NULL;
        return rest && *rest == '/' ? rest : path;
}

struct dwarf_parts dwarf_parts_find(struct helpers *helpers, struct mapped_file *binary,
                                    const struct debug_file *debug, const struct file_facts *facts,
                                    const char *path)
{
        _cleanup_(search_done) struct search search = { helpers, facts,
                                                        debug ? debug->links : read_links(helpers, binary),
                                                        .is_wanted = is_dwz_file };
        _cleanup_(strings_done) struct strings dwz_paths = { 0 }, dwp_paths = { 0 };
        char text[PATH_MAX];
        const char *dwarf_path = debug ? locate(&debug->file, binary->root_fd, text) : path;
        struct dwarf_parts parts;

        if (search.links.dwz_id.size > 0)
                (void)dwz_file_paths(&dwz_paths, dwarf_path, &search.links);
        parts.dwz = try_paths(&search, &dwz_paths, binary, path);

        search.is_wanted = is_package;
        if (search.links.has_split_units)
                (void)(dwp_file_paths(&dwp_paths, path) || dwp_file_paths(&dwp_paths, dwarf_path));
        parts.dwp = try_paths(&search, &dwp_paths, binary, path);
        return parts;
}
