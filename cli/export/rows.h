/* A file's samples as rows for a database: JSON, one object to a line. docs/queries.md has the fields. */
#pragma once

#include <perfrec/profile.h>

#define ROWS_DEFAULT_INTERVAL_NS NS_PER_MINUTE

struct rows {
        const struct selection *selection;
        struct symbolizer *symbolizer;
        enum profile_time time; /* PROFILE_EVENTS includes time off the CPU, as an event of its own */
        bool runtime_frames;    /* as in struct profile_options */
        uint64_t interval_ns;   /* whole seconds */
        FILE *stream;           /* the caller checks it for errors */

        /* These add up over the files. */
        uint64_t n_rows, lost_samples;
        uint64_t kept_samples, selected_samples; /* by the focus and ignore, and before them */
        struct strings *problems;                /* a message for each damaged input */
};

/* The same file and symbols give the same bytes. -ENODATA if the file does not tell the time of day. */
int rows_write(struct rows *rows, const struct input *input, struct error *error);
