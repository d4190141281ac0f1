#include "binaries/debug-search.h"
#include "binaries/access.h"

struct search {
        struct helpers *helpers;
        const struct file_facts *facts; /* of the binary */
        struct debug_links links;       /* of the file that refers to the wanted one */
        bool (*is_wanted)(const struct search *search, struct debug_file *found);
};

/* A file without a build-id is read whole, and a debug file can be far larger than any binary. */
static int ask(struct helpers *helpers, enum elf_request_kind kind, struct mapped_file *file, struct elf_reply *ret)
{
        return helpers_ask(
                helpers,
                (struct helper_call){ { .kind = kind }, .input = file, .output_fd = -1, .may_take_long = true },
                ret);
}

static struct debug_links read_links(struct helpers *helpers, struct mapped_file *file)
{
        struct elf_reply reply = { 0 };

        (void)helpers_ask(helpers,
                          (struct helper_call){ { .kind = ELF_REQUEST_FILE_ID }, .input = file, .output_fd = -1 },
                          &reply);
        return reply.links;
}

static bool is_same_id(const struct build_id *a, const struct build_id *b)
{
        return memcmp(a, b, sizeof(*a)) == 0;
}

/* The CRC decides only where two build-ids cannot. */
static bool is_debug_file(const struct search *search, struct debug_file *found)
{
        const struct build_id *id = &search->facts->file_id;
        struct elf_reply reply;

        if (found->quality == QUALITY_STRIPPED)
                return false;
        return is_same_id(&found->id, id) ||
               (search->links.name[0] && (build_id_is_made_up(id) || build_id_is_made_up(&found->id)) &&
                ask(search->helpers, ELF_REQUEST_CRC, &found->file, &reply) >= 0 && reply.crc == search->links.crc);
}

static bool is_dwz_file(const struct search *search, struct debug_file *found)
{
        return found->has_dwarf &&
               is_same_id(found->links.is_dwz_file ? &found->links.dwz_id : &found->id, &search->links.dwz_id);
}

/* A package has no id. Readers check that of each unit. */
static bool is_package(_unused_ const struct search *search, struct debug_file *found)
{
        return found->has_dwarf;
}

static struct debug_file try_file(const struct search *search, int path_fd)
{
        struct debug_file found = { .file = MAPPED_FILE_NONE };
        struct elf_reply reply;

        if (mapped_file_from_fd(path_fd, &found.file) >= 0 &&
            (found.file.owner == 0 || found.file.owner == search->facts->owner) &&
            ask(search->helpers, ELF_REQUEST_FILE_ID, &found.file, &reply) >= 0) {
                found = (struct debug_file){ found.file, reply.id, reply.links,
                                             symbol_quality(reply.debug.n_symbols, reply.debug.has_dwarf),
                                             reply.debug.has_dwarf };
                if (search->is_wanted(search, &found))
                        return found;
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
static struct debug_file try_paths(const struct search *search, const struct strings *paths,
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

struct debug_file debug_file_find(struct helpers *helpers, struct mapped_file *binary,
                                  const struct file_facts *facts, const char *path)
{
        struct search search = { helpers, facts, .is_wanted = is_debug_file };
        _cleanup_(strings_done) struct strings paths = { 0 };

        if (facts->has_debug_link)
                search.links = read_links(helpers, binary);
        /* Without memory, fewer places are tried. */
        if (facts->has_debug_link || !build_id_is_made_up(&facts->file_id))
                (void)debug_file_paths(&paths, path, &facts->file_id, search.links.name);
        return try_paths(&search, &paths, binary, path);
}

struct debug_file debug_file_check(struct helpers *helpers, int path_fd, const struct file_facts *facts)
{
        return try_file(&(struct search){ helpers, facts, .is_wanted = is_debug_file }, path_fd);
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
        struct search search = { helpers, facts, debug ? debug->links : read_links(helpers, binary), is_dwz_file };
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
