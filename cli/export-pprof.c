#include "export.h"

#include <perfrec/pprof.h>

int export_pprof(const struct profiling *profiling, FILE *stream, struct error *error)
{
        int r = pprof_write(&profiling->profile, fileno(stream));
        return r < 0 ? error_set(error, r, "Cannot write the profile: %m") : 0;
}
