/* Unpacks any bytes as a bundle. A plain tar passes too, so mutations reach the members' names and sizes. Only
 * folders and regular files with a bundle's own names may appear. */
#include "../../cli/bundle/bundle.h"
#include "fuzz.h"
#include <ftw.h>

static int check_entry(const char *path, const struct stat *status, _unused_ int type, struct FTW *place)
{
        const char *name = path + place->base;

        require(S_ISDIR(status->st_mode) || (S_ISREG(status->st_mode) && status->st_nlink == 1));
        require(place->level != 1 || streq(name, BUNDLE_DATA) || streq(name, BUNDLE_VERSION_NAME) ||
                streq(name, "symbols"));
        return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_close_ int fd = file_of(data, n_bytes);
        _cleanup_(bundle_done) struct bundle bundle;
        struct error error = { "" };

        require(bundle_unpack(fd, "input", &bundle, &error) >= 0 || startswith(error.text, "input"));
        require(nftw(bundle.folder, check_entry, 8, FTW_PHYS) == 0);
        return 0;
}
