/* Files and symbols, as they are. */
#include "ship/staging.h"

#include <perfrec/file.h>
#include <perfrec/log.h>

static int link_object(const struct ship_batch *batch, const struct ship_file *file, const char *object,
                       struct error *error)
{
        char path[PATH_MAX];

        int r = staging_path(batch, object, path, error);
        if (r >= 0 && symlink(PATH_FORMAT("%s/%s", batch->config->store_path, file->path), path) < 0)
                return error_set(error, -errno, "Cannot create %s: %m", path);
        return r < 0 ? r : 1;
}

static int fill_file(const struct ship_batch *batch, struct ship_file *file, char object[static PATH_MAX],
                     struct error *error)
{
        char stem[PATH_MAX];

        int r = ship_file_object(batch, file, stem, error);
        return r <= 0 ? r : link_object(batch, file, path_format(object, "%s.perf.data", stem), error);
}

static int fill_symbol(const struct ship_batch *batch, struct ship_file *file, char object[static PATH_MAX],
                       struct error *error)
{
        /* Samples without some names are better than none. */
        if (access(PATH_FORMAT("%s/%s", batch->config->store_path, file->path), R_OK) < 0) {
                file->outcome = errno == ENOENT ? SHIP_GONE : SHIP_SKIPPED;
                if (file->outcome == SHIP_SKIPPED)
                        log_warning(-errno, "Left out %s: %m", file->path);
                return 0;
        }
        return link_object(batch, file, path_format(object, "%s", file->path), error);
}

static int send_files(struct ship_batch *batch, struct error *error)
{
        return staging_send(batch, fill_file, error);
}

static int send_symbols(struct ship_batch *batch, struct error *error)
{
        return staging_send(batch, fill_symbol, error);
}

static const char *destination(const struct ship_config *config)
{
        return config->remote;
}

const struct ship_target ship_target_rclone = {
        .name = "rclone",
        .destination = destination,
        .takes_captures = true,
        .send = send_files,
        .send_symbols = send_symbols,
};
