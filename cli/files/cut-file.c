#include "files/cut-file.h"

#include <perfrec/log.h>
#include <perfrec/value.h>

static int take_compress(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        return value_parse_compression(value, &((struct cut *)context)->compression_level, error);
}

static int take_side_band(void *context, _unused_ const struct flag *flag, const char *value, struct error *error)
{
        bool all = strcasecmp(value, "all") == 0;

        if (!all && strcasecmp(value, "needed") != 0)
                return error_set(error, -EINVAL, "'%s' is neither needed nor all", value);
        ((struct cut *)context)->side_band = all ? CUT_SIDE_BAND_ALL : CUT_SIDE_BAND_NEEDED;
        return 0;
}

static int take_all_cgroups(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_true(&((struct cut *)context)->all_cgroups, flag, value, error);
}

const struct flag cut_flags[] = {
        { "compress", 0, "LEVEL|none", "zstd level (none)", take_compress },
        { "side-band", 0, "needed|all", "which records of tasks and mappings the file gets", take_side_band },
        { "all-cgroups", 0, NULL, "keep the cgroup field in an uncompressed file too", take_all_cgroups },
        { 0 },
};

void cut_note_pipe(const char *target)
{
        struct stat status;

        if ((streq(target, "-") ? fstat(STDOUT_FILENO, &status) : stat(target, &status)) >= 0 &&
            S_ISFIFO(status.st_mode))
                log_info("This is not perf's pipe format: perf reads it once it is stored in a file, not with -i "
                         "-.");
}
