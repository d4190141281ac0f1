/* What targets ask about a file of the store. */
#include "ship/target.h"

#include <ctype.h>
#include <perfrec/bucket.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/own-record.h>

#define HOST_MAX_BYTES 64U

/* Returns 1 with the descriptor, or 0 if the file is gone. */
static int open_file(const struct ship_batch *batch, struct ship_file *file, int *ret_fd, struct error *error)
{
        const char *path = PATH_FORMAT("%s/%s", batch->config->store_path, file->path);

        *ret_fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (*ret_fd >= 0)
                return 1;
        if (errno != ENOENT)
                return error_set(error, -errno, "Cannot read %s: %m", path);
        file->outcome = SHIP_GONE;
        return 0;
}

static bool may_pass(int code)
{
        return code == -ENOMEM || code == -EMFILE || code == -ENFILE || code == -EIO;
}

int ship_file_profile(const struct ship_batch *batch, struct ship_file *file, const struct profile_options *options,
                      struct profile *ret, struct error *error)
{

        _cleanup_(inputs_done) struct inputs inputs = { 0 };
        _cleanup_close_ int fd = -1;
        const struct selection everything = { 0 };
        struct error reason;

        int r = open_file(batch, file, &fd, error);
        if (r <= 0)
                return r;
        r = inputs_add_fd(&inputs, fd, PATH_FORMAT("%s/%s", batch->config->store_path, file->path), &everything,
                          &reason);
        if (r >= 0)
                r = profile_build(&(struct replay_part){ inputs.items, inputs.count, &everything }, 1, options,
                                  batch->symbolizer, ret, &reason);
        if (may_pass(r))
                return error_set(error, r, "%s", reason.text);
        if (r < 0) {
                log_warning(0, "Made no profile of %s: %s", file->path, reason.text);
                file->outcome = SHIP_SKIPPED;
                return 0;
        }
        ARRAY_FOREACH(problem, &ret->problems)
                log_warning(0, "Read only a part of %s", *problem);
        return 1;
}

/* Leaves room for three bytes for each. */
static const char *percent_encode(const char *text, size_t max_bytes, char *target)
{
        char *end = target;

        for (size_t i = 0; i < max_bytes && text[i]; i++) {
                unsigned char byte = (unsigned char)text[i];

                end += snprintf(end, sizeof("%FF"),
                                (byte < 0x80 && isalnum(byte)) || strchr("-._", byte) ? "%c" : "%%%02X", byte);
        }
        *end = '\0';
        return target;
}
#define PERCENT_ENCODED(text, max_bytes) percent_encode(text, max_bytes, (char[3 * (max_bytes) + 1]){ 0 })

int ship_file_object(const struct ship_batch *batch, struct ship_file *file, char object[static PATH_MAX],
                     struct error *error)
{
        _cleanup_(inputs_done) struct inputs inputs = { 0 };
        _cleanup_close_ int fd = -1;
        char own_host[HOST_NAME_MAX + 1] = "", own_id[64] = "";
        const char *host = own_host, *id = own_id, *name = strrchr(file->path, '/') + 1;
        struct error reason;

        int r = open_file(batch, file, &fd, error);
        if (r <= 0)
                return r;
        r = inputs_add_fd(&inputs, fd, file->path, &(struct selection){ 0 }, &reason);
        if (may_pass(r))
                return error_set(error, r, "%s", reason.text);

        /* A file names its host, which may have been renamed since. A damaged one is still worth having. */
        if (inputs.count > 0) {
                host = inputs.items[0].host;
                id = strings_value(&inputs.items[0].facts, FACT_MACHINE_ID) ?: "";
                id = *id ? id : strings_value(&inputs.items[0].facts, FACT_BOOT_ID) ?: "";
        } else {
                (void)gethostname(own_host, sizeof(own_host) - 1);
                (void)file_read_text(AT_FDCWD, "/etc/machine-id", own_id, sizeof(own_id));
        }
        path_format(object, "date=%.4s-%.2s-%.2s/host=%s-%s/%.*s", name, name + 4, name + 6,
                    PERCENT_ENCODED(host, HOST_MAX_BYTES), PERCENT_ENCODED(id, BUCKET_ID_DIGITS),
                    (int)(strlen(file->path) - strlen(".perf.data")), file->path);
        return 1;
}
