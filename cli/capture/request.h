/* What the command line of a capture asks for. */
#pragma once

#include "query/query.h"
#include <perfrec/cut.h>
#include <perfrec/json.h>

/* All zeroes at first. */
struct capture_request {
        struct strings settings; /* for the daemon, as KEY=VALUE */
        struct query past;       /* the same scope, for --before */
        uint64_t duration_ns, before_ns;
        bool memory;
        const char *output;
        struct cut cut; /* without parts */
};

/* Returns 1, or 0 after answering --help. */
int capture_request_parse(struct capture_request *request, struct cli *cli, struct error *error);
json_object *capture_request_parameters(const struct capture_request *request);
void capture_request_done(struct capture_request *request);
