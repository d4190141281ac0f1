#include "symbols/deposit.h"
#include "symbols/access.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>

#define DEBUG_FOLDER "/usr/lib/debug"

void origin_done(struct origin *origin)
{
        closep(&origin->file_fd);
        closep(&origin->root_fd);
}

int process_open_root(uint32_t tid)
{
        return open(PATH_FORMAT("/proc/%u/root", tid), O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int sighting_open_mapped(const struct sighting *sighting, uint32_t tid)
{
        return open(PATH_FORMAT("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, sighting->start, sighting->end),
                    O_PATH | O_CLOEXEC);
}

static const struct build_id *id_of(const struct deposit *deposit)
{
        return &deposit->uses[0].binary->id;
}

/* Room in the budget for one file. */
struct room {
        const struct deposit *deposit;
        uint64_t n_bytes;
};

static void room_done(struct room *room)
{
        if (room->n_bytes > 0)
                keeper_settle_symbols(room->deposit->keeper, id_of(room->deposit), TAKE_STRUCT(room->n_bytes));
}

static int room_ensure(struct room *room, uint64_t n_bytes)
{
        if (n_bytes <= room->n_bytes)
                return 0;

        room_done(room);
        int r = keeper_reserve_symbols(room->deposit->keeper, id_of(room->deposit), n_bytes);
        if (r >= 0)
                room->n_bytes = n_bytes;
        return r;
}

/* Takes over the O_PATH descriptor, which may be negative. -ENOENT unless it is the file that is wanted. */
static int copy_file(struct deposit *deposit, int symbols_fd, int candidate_fd, enum symbol_file kind)
{
        _cleanup_close_ int path_fd = candidate_fd;
        struct stat before, after, copy;
        struct elf_reply reply;

        if (path_fd < 0 || fstat(path_fd, &before) < 0 || !S_ISREG(before.st_mode))
                return -ENOENT;
        if (!access_runners_can_read(path_fd, &before))
                return -EACCES;

        _cleanup_close_ int input_fd = foreign_file_open(FD_PATH(path_fd));
        if (input_fd < 0)
                return input_fd;
        _cleanup_close_ int draft_fd = symbol_store_draft(symbols_fd);
        if (draft_fd < 0)
                return draft_fd == -EACCES ? -EPERM : draft_fd;

        struct elf_request request = {
                .kind = ELF_REQUEST_COPY,
                .id = *id_of(deposit),
                .with_dwarf = kind == SYMBOL_FILE_ELF || deposit->settings.level == SYMBOLS_DWARF,
                .max_bytes = deposit->settings.file_max_bytes,
        };
        /* What is left of a file that gets stripped is known only afterwards. */
        _cleanup_(room_done) struct room room = { .deposit = deposit };
        bool whole = request.with_dwarf && (uint64_t)before.st_size <= request.max_bytes;
        int r = whole ? room_ensure(&room, (uint64_t)before.st_size) : 0;
        if (r >= 0)
                r = copier_ask(deposit->copier, request, input_fd, draft_fd, &reply);
        if (r < 0)
                return r == -ESTALE ? -ENOENT : r;

        /* Not the ctime, which a deploy moves by renaming or deleting the file. */
        if (fstat(input_fd, &after) < 0 || fstat(draft_fd, &copy) < 0 || after.st_size != before.st_size ||
            timespec_to_ns(after.st_mtim) != timespec_to_ns(before.st_mtim))
                return -ENOENT;
        if ((uint64_t)copy.st_size > request.max_bytes)
                return -EFBIG;

        r = room_ensure(&room, (uint64_t)copy.st_size);
        if (r >= 0)
                r = symbol_store_link(symbols_fd, draft_fd, &request.id, kind);
        if (r >= 0) {
                deposit->n_files_added++;
                deposit->n_bytes_added += (uint64_t)copy.st_size;
        }
        return r == -EEXIST ? 0 : r;
}

/* The roots in which to look: the process's, and then ours. */
struct roots {
        int fds[2];
};

static void roots_done(struct roots *roots)
{
        for (size_t i = 0; i < ELEMENTSOF(roots->fds); i++)
                closep(&roots->fds[i]);
}

static int copy_by_path(struct deposit *deposit, int symbols_fd, const struct roots *roots,
                        const struct binary *binary, const char *path, enum symbol_file kind)
{
        int r = -ENOENT;

        for (size_t i = 0; r == -ENOENT && i < ELEMENTSOF(roots->fds); i++)
                r = copy_file(deposit, symbols_fd, access_open_in_root(roots->fds[i], path, binary), kind);
        return r;
}

/* The pid may be another process's by now, and the path another file's. The id decides. */
static int copy_from_use(struct deposit *deposit, int symbols_fd, const struct roots *roots, const struct use *use)
{
        const struct sighting *sighting = &use->sighting;
        const uint32_t tids[] = { sighting->pid, sighting->tid };
        int r = -ENOENT;

        for (size_t i = 0; r == -ENOENT && i < ELEMENTSOF(tids); i++)
                r = copy_file(deposit, symbols_fd, sighting_open_mapped(sighting, tids[i]), SYMBOL_FILE_ELF);
        if (r == -ENOENT)
                r = copy_by_path(deposit, symbols_fd, roots, use->binary, use->binary->path, SYMBOL_FILE_ELF);
        if (r == -ENOENT)
                r = copy_file(deposit, symbols_fd,
                              open(PATH_FORMAT("/proc/%u/exe", sighting->pid), O_PATH | O_CLOEXEC),
                              SYMBOL_FILE_ELF);
        return r;
}

/* In the places where gdb looks. */
static int copy_debug_file(struct deposit *deposit, int symbols_fd, const struct roots *roots)
{
        const struct binary *binary = deposit->uses[0].binary;
        struct elf_reply reply;

        _cleanup_close_ int stored_fd = symbol_store_open(symbols_fd, &binary->id, SYMBOL_FILE_ELF);
        int r = stored_fd < 0 ? stored_fd
                              : copier_ask(deposit->copier, (struct elf_request){ .kind = ELF_REQUEST_DEBUG_FACTS },
                                           stored_fd, -1, &reply);
        if (r < 0)
                return r;
        if (reply.debug.has_symbol_table && (reply.debug.has_dwarf || deposit->settings.level != SYMBOLS_DWARF))
                return 0;

        const char *id = BUILD_ID_TEXT(&binary->id), *link = reply.debug.link, *name = basename(binary->path);
        const char *folder = PATH_FORMAT("%.*s", (int)(name - binary->path), binary->path);
        const char *paths[] = {
                PATH_FORMAT(DEBUG_FOLDER "/.build-id/%.2s/%s.debug", id, id + 2),
                PATH_FORMAT("%s.debug/%s", folder, link),
                PATH_FORMAT(DEBUG_FOLDER "%s%s", folder, link),
                streq(link, name) ? "" : PATH_FORMAT("%s%s", folder, link),
        };
        size_t n_paths = *link && !strchr(link, '/') ? ELEMENTSOF(paths) : 1;

        r = -ENOENT;
        for (size_t i = 0; r == -ENOENT && i < n_paths; i++)
                r = copy_by_path(deposit, symbols_fd, roots, binary, paths[i], SYMBOL_FILE_DEBUG);
        return r;
}

int deposit_run(struct deposit *deposit)
{
        /* Making a removed store again is the keeper's job. */
        _cleanup_close_ int store_fd = open(deposit->store_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        _cleanup_close_ int symbols_fd = store_fd < 0 ? -errno : store_open_folder(store_fd, SYMBOL_STORE_NAME);
        if (symbols_fd < 0)
                return symbols_fd == -EACCES ? -EPERM : symbols_fd;

        int r = symbol_store_has(symbols_fd, id_of(deposit), SYMBOL_FILE_ELF) ? 0 : -ENOENT;
        if (r == 0 && !deposit->seeks_debug_file)
                return 0;

        _cleanup_(roots_done) struct roots roots = { { TAKE_FD(deposit->held.root_fd),
                                                       open("/", O_PATH | O_CLOEXEC) } };
        for (size_t i = 0; roots.fds[0] < 0 && i < deposit->n_uses; i++)
                roots.fds[0] = process_open_root(deposit->uses[i].sighting.tid);

        if (r == -ENOENT)
                r = copy_file(deposit, symbols_fd, TAKE_FD(deposit->held.file_fd), SYMBOL_FILE_ELF);
        for (size_t i = 0; r == -ENOENT && i < deposit->n_uses; i++)
                r = copy_from_use(deposit, symbols_fd, &roots, &deposit->uses[i]);

        /* The binary is of use without one. */
        if (r >= 0 && !symbol_store_has(symbols_fd, id_of(deposit), SYMBOL_FILE_DEBUG))
                (void)copy_debug_file(deposit, symbols_fd, &roots);
        return r;
}
