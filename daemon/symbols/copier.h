/* The slow perfrecd-elf of one thread. It works at idle priority until the work is urgent. */
#pragma once

#include "resolve/helper.h"

struct copier {
        const char *helper_path;
        /* Asked while it waits. Work that turns urgent begins again, in a helper of normal priority. */
        bool (*is_urgent)(void *context);
        void *context;

        struct helper *helper; /* started when needed */
        bool is_idle;
};

/* Returns the reply's status, or -EPIPE if the helper did not start, died or hung. The output, unless -1, is
 * emptied first. */
int copier_ask(struct copier *copier, struct elf_request request, int input_fd, int output_fd,
               struct elf_reply *ret);
/* Ends the helper until it is needed again. */
void copier_rest(struct copier *copier);
