#include "store/capture-folder.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/store.h>

struct discard {
        struct job job;
        char path[];
};

static void remove_files(const char *path, bool only_unfinished)
{
        _cleanup_(store_files_done) struct store_files files = { 0 };
        _cleanup_close_ int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

        if (fd >= 0 && store_list(fd, ".", &files) >= 0)
                ARRAY_FOREACH(file, &files)
                        if (!only_unfinished || file->state == STORE_NEW)
                                (void)store_remove(fd, *file);
}

static void remove_folder(const char *path)
{
        remove_files(path, false);
        if (rmdir(path) < 0 && errno != ENOENT)
                log_warning(-errno, "Cannot remove %s: %m", path);
}

static void run_discard(struct job *job)
{
        _cleanup_free_ struct discard *discard = JOB_OWNER(job, struct discard, job);

        remove_folder(discard->path);
}

void capture_folder_discard(struct pool *pool, const char *path)
{
        size_t path_bytes = strlen(path) + 1;
        struct discard *discard = malloc(sizeof(*discard) + path_bytes);

        /* It is left to the next start. */
        if (!discard)
                return;
        discard->job = (struct job){
                .run = run_discard, .key = (uintptr_t)run_discard, .priority = JOB_NORMAL, .timeout_ns = NS_PER_S
        };
        memcpy(discard->path, path, path_bytes);
        pool_submit(pool, &discard->job, 0, TIME_NEVER);
}

void capture_folders_clear(const char *parent_path)
{
        _cleanup_(strings_done) struct strings names = { 0 };

        int r = folder_list(AT_FDCWD, parent_path, &names);
        if (r < 0 && r != -ENOENT)
                log_warning(r, "Cannot look for unfinished captures in %s: %m", parent_path);
        ARRAY_FOREACH(name, &names)
                if (startswith(*name, CAPTURE_FOLDER_PREFIX))
                        remove_folder(PATH_FORMAT("%s/%s", parent_path, *name));
                else
                        remove_files(PATH_FORMAT("%s/%s", parent_path, *name), true);
}
