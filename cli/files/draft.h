/* An output file that gets its name only once it is complete. */
#pragma once

#include <perfrec/error.h>

struct draft {
        int fd;     /* empty and seekable */
        char *path; /* NULL if it is bound for a stream */
        FILE *text; /* NULL unless draft_open_text() made it */
};

/* "-" is standard output. That, a pipe and a device are streams, which get a copy of the finished file. */
bool target_is_stream(const char *target);
/* Whether it is an existing file of a recording, which no output may replace. */
bool target_is_recorded(const char *target);

int draft_open(struct draft *draft, const char *target, struct error *error);
/* For writing to draft->text, whose errors draft_publish() reports. */
int draft_open_text(struct draft *draft, const char *target, struct error *error);
/* The target may differ from the first in its last part. A link stays, and its file is replaced. */
int draft_publish(struct draft *draft, const char *target, struct error *error);
/* Removes the file, unless it was published. */
void draft_done(struct draft *draft);
