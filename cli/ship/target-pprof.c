/* A symbolised profile beside each file. */
#include "ship/staging.h"

#include <perfrec/file.h>
#include <perfrec/pprof.h>
#include <perfrec/store.h>

static int fill_profile(const struct ship_batch *batch, struct ship_file *file, char object[static PATH_MAX],
                        struct error *error)
{
        _cleanup_(profile_done) struct profile profile = { 0 };
        char stem[PATH_MAX], path[PATH_MAX];

        int r = ship_file_object(batch, file, stem, error);
        if (r > 0)
                r = ship_file_profile(batch, file, &(struct profile_options){ .threads = true }, &profile, error);
        if (r <= 0)
                return r;
        /* pprof refuses a profile that has no kind of sample. */
        if (profile.entries.count == 0) {
                file->outcome = SHIP_SENT;
                return 0;
        }

        r = staging_path(batch, path_format(object, "%s.pb.gz", stem), path, error);
        if (r < 0)
                return r;
        _cleanup_close_ int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, STORE_FILE_MODE);
        r = fd < 0 ? -errno : pprof_write(&profile, fd);
        return r < 0 ? error_set(error, r, "Cannot write %s: %m", path) : 1;
}

static int send_profiles(struct ship_batch *batch, struct error *error)
{
        return staging_send(batch, fill_profile, error);
}

static const char *destination(const struct ship_config *config)
{
        return config->pprof ? config->remote : NULL;
}

const struct ship_target ship_target_pprof = {
        .name = "pprof",
        .destination = destination,
        .takes_captures = true,
        .send = send_profiles,
};
