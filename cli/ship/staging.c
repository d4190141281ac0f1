#include "ship/staging.h"

#include "ship/rclone.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/json.h>
#include <perfrec/random.h>
#include <perfrec/store.h>
#include <perfrec/symbol-store.h>
#include <perfrec/text.h>

#define LOCAL_FOLDER "staging"
#define INCOMING_FOLDER ".incoming"

/* What a target's process knows of the remote. */
struct remote {
        /* A remote that can rename is a file system, where rclone may write in place. An object store cannot, and
         * shows an object only once it is whole. */
        bool renames;
        bool untidy; /* something may be left in the incoming folder */
        char incoming[PATH_MAX];
        uint32_t attempt; /* names a folder in it, so that half a file that could not be purged is never moved */
};

/* The objects under one top folder. rclone does not move into a folder above the source, so each goes by itself. */
struct parcel {
        char top[NAME_MAX + 1];
        struct strings names; /* below the top */
        ARRAY(struct ship_file *) files;
};

static void parcel_done(struct parcel *parcel)
{
        strings_done(&parcel->names);
        array_done(&parcel->files);
}

static char *remote_path(const char *remote, const char *below, char path[static PATH_MAX])
{
        return path_format(path, "%s%s%s", remote, endswith(remote, ":") || endswith(remote, "/") ? "" : "/",
                           below);
}
#define REMOTE_PATH(remote, below) remote_path(remote, below, (char[PATH_MAX]){ 0 })

static int meet_remote(struct ship_batch *batch, struct error *error)
{
        _cleanup_(buffer_done) struct buffer output = { 0 };
        char host[HOST_NAME_MAX + 1] = "", id[64] = "";

        if (*batch->memory)
                return 0;

        int r = rclone_run(batch->config, (const char *[]){ "backend", "features", batch->config->remote, NULL },
                           &output, error);
        if (r < 0)
                return r;
        _cleanup_json_ json_object *root = json_tokener_parse((const char *)output.data);
        json_object *features = json_object_object_get(root, "Features");
        if (!features)
                return error_set(error, -EBADMSG, "rclone does not say what the remote can do");

        struct remote *remote = *batch->memory = calloc(1, sizeof(*remote));
        if (!remote)
                return error_no_memory(error);
        remote->renames = remote->untidy = json_get_bool(features, "Move");

        (void)gethostname(host, sizeof(host) - 1);
        (void)file_read_text(AT_FDCWD, "/etc/machine-id", id, sizeof(id));
        const char *sender = PATH_FORMAT("%s %s %s", host, id, batch->scratch_path);
        remote_path(batch->config->remote, PATH_FORMAT(INCOMING_FOLDER "/%016" PRIx64, hash_text(0, sender)),
                    remote->incoming);
        return 0;
}

int staging_path(const struct ship_batch *batch, const char *object, char path[static PATH_MAX],
                 struct error *error)
{
        path_format(path, "%s/" LOCAL_FOLDER "/%s", batch->scratch_path, object);
        if (!*path)
                return error_set(error, -ENAMETOOLONG, "Cannot create a file in %s: %m", batch->scratch_path);

        _cleanup_close_ int fd =
                store_open_folder(AT_FDCWD, PATH_FORMAT("%.*s", (int)(strrchr(path, '/') - path), path));
        return fd < 0 ? error_set(error, fd, "Cannot create %s: %m", path) : 0;
}

#define LIST_PATH(batch) PATH_FORMAT("%s/list", (batch)->scratch_path)
#define LOCAL_PATH(batch, parcel, name)                                                                            \
        PATH_FORMAT("%s/" LOCAL_FOLDER "/%s/%s", (batch)->scratch_path, (parcel)->top, name)

/* Names what is still pending, for the runs of rclone that follow. Returns how many those are. */
static int write_list(const struct ship_batch *batch, const struct parcel *parcel, struct error *error)
{
        const char *path = LIST_PATH(batch);
        _cleanup_(fclosep) FILE *stream = fopen(path, "we");
        int count = 0;

        for (size_t i = 0; stream && i < parcel->files.count; i++)
                if (parcel->files.items[i]->outcome == SHIP_PENDING) {
                        fprintf(stream, "%s\n", parcel->names.items[i]);
                        count++;
                }
        if (!stream || fflush(stream) != 0 || ferror(stream))
                return error_set(error, -(errno ?: EIO), "Cannot write %s: %m", path);
        return count;
}

/* Which of the listed objects the remote has: a newline, and then "NAME;BYTES" and a newline for each. */
static int ask_sizes(const struct ship_batch *batch, const struct parcel *parcel, struct buffer *sizes,
                     struct error *error)
{
        buffer_append(sizes, "\n", 1);
        return rclone_run(batch->config,
                          (const char *[]){ "lsf", REMOTE_PATH(batch->config->remote, parcel->top), "--recursive",
                                            "--files-only", "--format=ps", "--separator=;", "--no-traverse",
                                            "--files-from-raw", LIST_PATH(batch), NULL },
                          sizes, error);
}

static bool find_size(const struct buffer *sizes, const char *name, int64_t *ret_bytes)
{
        const char *start = PATH_FORMAT("\n%s;", name), *line = strstr((const char *)sizes->data, start);

        if (line)
                *ret_bytes = strtoll(line + strlen(start), NULL, 10);
        return line;
}

/* Another host may have sent the same id, and with more: with DWARF, or unstripped. The larger copy stays,
 * unless it is the one that we sent and have since replaced. */
static int skip_shared_symbols(const struct ship_batch *batch, const struct parcel *parcel, struct error *error)
{
        _cleanup_(buffer_done) struct buffer sizes = { 0 };
        struct stat ours;
        int64_t n_bytes;

        int r = ask_sizes(batch, parcel, &sizes, error);
        if (r < 0)
                return r;
        for (size_t i = 0; i < parcel->files.count; i++) {
                const char *name = parcel->names.items[i];

                if (find_size(&sizes, name, &n_bytes) && stat(LOCAL_PATH(batch, parcel, name), &ours) >= 0 &&
                    n_bytes >= ours.st_size && (uint64_t)n_bytes != parcel->files.items[i]->replaced_bytes)
                        parcel->files.items[i]->outcome = SHIP_SENT;
        }
        return 0;
}

/* rclone passes over a link whose file has gone. Only the remote knows whether that was before its turn. */
static int note_transferred(const struct ship_batch *batch, const struct parcel *parcel, struct error *error)
{
        _cleanup_(buffer_done) struct buffer sizes = { 0 };
        int64_t n_bytes;

        for (size_t i = 0; i < parcel->files.count; i++) {
                const char *name = parcel->names.items[i];
                struct ship_file *file = parcel->files.items[i];

                if (file->outcome != SHIP_PENDING)
                        continue;

                bool is_here = access(LOCAL_PATH(batch, parcel, name), F_OK) >= 0;
                int r = is_here || sizes.size > 0 ? 0 : ask_sizes(batch, parcel, &sizes, error);
                if (r < 0)
                        return r;
                file->outcome = is_here || find_size(&sizes, name, &n_bytes) ? SHIP_SENT : SHIP_GONE;
        }
        return 0;
}

static int transfer(const struct ship_batch *batch, struct remote *remote, const struct parcel *parcel,
                    struct error *error)
{
        const char *list = LIST_PATH(batch), *source = LOCAL_PATH(batch, parcel, "");
        const char *target = REMOTE_PATH(batch->config->remote, parcel->top);

        if (remote->untidy) {
                (void)rclone_run(batch->config, (const char *[]){ "purge", remote->incoming, NULL }, NULL,
                                 &(struct error){ 0 });
                remote->attempt = (uint32_t)random_u64();
        }

        const char *first =
                remote->renames ? PATH_FORMAT("%s/%08" PRIx32 "/%s", remote->incoming, remote->attempt, parcel->top)
                                : target;
        /* A JIT's entry may grow meanwhile. What was there at the start is sent, and the rest the next time. */
        int r = rclone_run(batch->config,
                           (const char *[]){ "copy", source, first, "--files-from-raw", list, "--no-traverse",
                                             "--copy-links", "--local-no-check-updated",
                                             remote->renames ? "--no-check-dest" : "--ignore-times", NULL },
                           NULL, error);
        if (r >= 0 && remote->renames)
                r = rclone_run(batch->config,
                               (const char *[]){ "move", first, target, "--files-from-raw", list, "--no-traverse",
                                                 "--delete-empty-src-dirs", "--ignore-times", NULL },
                               NULL, error);
        remote->untidy = remote->renames && r < 0;
        return r;
}

static int send_parcel(const struct ship_batch *batch, struct remote *remote, const struct parcel *parcel,
                       struct error *error)
{
        int n_pending = write_list(batch, parcel, error);

        if (n_pending > 0 && streq(parcel->top, SYMBOL_STORE_NAME))
                n_pending = skip_shared_symbols(batch, parcel, error) ?: write_list(batch, parcel, error);
        return n_pending <= 0 ? n_pending : transfer(batch, remote, parcel, error) ?: note_transferred(batch, parcel, error);
}

int staging_send(struct ship_batch *batch, staging_fill_function *fill, struct error *error)
{
        _cleanup_(parcel_done) struct parcel parcel = { 0 };
        char object[PATH_MAX];

        /* Before profiles are made that could not be sent. */
        int failure = meet_remote(batch, error);
        struct remote *remote = *batch->memory;
        if (!remote)
                return failure;

        for (struct ship_file *file = batch->files; file < batch->files + batch->n_files; file++) {
                int r = fill(batch, file, object, error);
                failure = r < 0 ? r : failure;
                if (r <= 0)
                        continue;

                char *name = object;
                const char *top = strsep(&name, "/");
                if (!streq(top, parcel.top)) {
                        r = send_parcel(batch, remote, &parcel, error);
                        if (r < 0)
                                return r;
                        parcel_done(&parcel);
                        text_copy(parcel.top, sizeof(parcel.top), top);
                }
                if (strings_add(&parcel.names, name) < 0 || array_append(&parcel.files, file) < 0)
                        return error_no_memory(error);
        }
        return send_parcel(batch, remote, &parcel, error) ?: failure;
}
