#include "query/query.h"
#include "files/draft.h"

int query_check_target(const struct query *query, const char *target, struct error *error)
{
        struct stat status, operand;
        bool is_input = false;

        if (target_is_stream(target) || stat(target, &status) < 0)
                return 0;
        ARRAY_FOREACH(input, &query->inputs)
                is_input |= input->identity == file_identity_of(&status);
        for (size_t i = 0; i < query->n_operands; i++)
                is_input |= stat(query->operands[i], &operand) >= 0 &&
                            file_identity_of(&operand) == file_identity_of(&status);
        if (is_input || target_is_recorded(target))
                return error_set(error, -EINVAL, "%s is %s; name another file with -o", target,
                                 is_input ? "an input" : "part of a recording");
        return 0;
}

void query_done(struct query *query)
{
        selection_done(&query->selection);
        inputs_done(&query->inputs);
        ARRAY_FOREACH(bundle, &query->bundles)
                bundle_done(bundle);
        array_done(&query->bundles);
        strings_done(&query->symbol_folders);
        ARRAY_FOREACH(file, &query->folded) {
                free(file->name);
                close(file->fd);
        }
        array_done(&query->folded);
}
