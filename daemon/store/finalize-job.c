#include "store/finalize-job.h"

#include "store/file-index.h"
#include <perfrec/file.h>
#include <perfrec/log.h>

struct finalize_job *finalize_job_new(const char *folder, struct store_file file, bool is_leftover)
{
        size_t name_bytes = strlen(folder) + 1;
        struct finalize_job *job = malloc(sizeof(*job) + name_bytes);

        if (job) {
                job->file = file;
                job->is_leftover = is_leftover;
                memcpy(job->folder, folder, name_bytes);
        }
        return job;
}

static int open_folder(const char *store_path, const char *folder)
{
        int fd = open(PATH_FORMAT("%s/%s", store_path, folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        return fd < 0 ? -errno : fd;
}

static int sync_content(int folder_fd, struct store_file file)
{
        _cleanup_close_ int fd =
                openat(folder_fd, STORE_NAME(file), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

        return fd < 0 || fsync(fd) < 0 ? -errno : 0;
}

/* A folder may be as new as its file, and so may the store. We need not be allowed to read what is above that. */
static int sync_names(const char *store_path, const char *folder)
{
        int r = folder_sync(AT_FDCWD, PATH_FORMAT("%s/%s", store_path, folder));

        if (r >= 0 && startswith(folder, CAPTURES_FOLDER "/"))
                r = folder_sync(AT_FDCWD, PATH_FORMAT("%s/" CAPTURES_FOLDER, store_path));
        if (r >= 0)
                r = folder_sync(AT_FDCWD, store_path);
        (void)folder_sync(AT_FDCWD, PATH_FORMAT("%s/..", store_path));
        return r;
}

int sync_open_file(const char *store_path, const char *folder, uint64_t start_wall_ns, bool with_name)
{
        _cleanup_close_ int folder_fd = open_folder(store_path, folder);

        int r = folder_fd < 0 ? folder_fd
                              : sync_content(folder_fd, (struct store_file){ start_wall_ns, STORE_OPEN });
        return r >= 0 && with_name ? sync_names(store_path, folder) : r;
}

static int recover_file(int folder_fd, struct finalize_job *job, struct error *error)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

        int r = root_fd < 0 ? error_set(error, -errno, "cannot open /: %m")
                            : store_recover(folder_fd, &job->file, root_fd, error);
        if (r == -ENODATA && store_remove(folder_fd, job->file) >= 0) {
                log_recording(LOG_INFO, job->folder, "recovered",
                              "removed %s, of which nothing had reached the disk", STORE_NAME(job->file));
                return -ENOENT;
        }
        if (r < 0)
                return error_prefix(error, r, "leaving %s as it is", STORE_NAME(job->file));

        if (r > 0)
                log_recording(LOG_WARNING, job->folder, "recovered",
                              "%s was torn, as by a power cut, and now ends at its last whole commit",
                              STORE_NAME(job->file));
        else
                log_recording(LOG_INFO, job->folder, "recovered", "finalized %s, which was left open",
                              STORE_NAME(job->file));
        return 0;
}

int finalize_job_do(struct finalize_job *job, const char *store_path, struct error *error)
{
        _cleanup_close_ int folder_fd = open_folder(store_path, job->folder);
        if (folder_fd < 0)
                return error_set(error, folder_fd, "cannot open the folder of %s: %m", STORE_NAME(job->file));

        if (job->is_leftover && job->file.state == STORE_CLOSED) {
                /* Whatever else has such a name is none of our business. */
                if (!store_is_torn(folder_fd, job->file)) {
                        (void)sync_content(folder_fd, job->file);
                        return 0;
                }
                int r = store_advance(folder_fd, &job->file, STORE_OPEN);
                if (r < 0)
                        return error_set(error, r, "cannot rename %s: %m", STORE_NAME(job->file));
        }

        int r = job->file.state == STORE_OPEN ? recover_file(folder_fd, job, error)
                                              : sync_content(folder_fd, job->file);
        if (r < 0 && job->file.state == STORE_OPEN) {
                /* On a full disk it cannot be finalized, and is worth keeping all the same. */
                (void)sync_open_file(store_path, job->folder, job->file.start_wall_ns, true);
                return r;
        }

        /* The folders above a recording's are synced with its open files. */
        if (r >= 0)
                r = folder_kind_of(job->folder) == FOLDER_TRIGGER ? sync_names(store_path, job->folder)
                                                                  : folder_sync(folder_fd, ".");
        return r < 0 ? error_set(error, r, "cannot sync %s: %m", STORE_NAME(job->file)) : 0;
}

struct finalize_job *finalize_job_pop(struct finalize_jobs *jobs)
{
        struct finalize_job *job = STAILQ_FIRST(jobs);

        if (job)
                STAILQ_REMOVE_HEAD(jobs, link);
        return job;
}
