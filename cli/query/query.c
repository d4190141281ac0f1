#include "query/query.h"
#include "files/draft.h"
#include "query/when.h"

#include <perfrec/log.h>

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
}

int query_explain_nothing(const struct query *query, struct error *error)
{
        const struct inputs *inputs = &query->inputs;
        uint64_t since_ns = query->selection.since_wall_ns;
        const char *finding = inputs->count > 0 ? "No sample matches" : "Nothing is recorded for that time";

        if (inputs->oldest_wall_ns == 0 || inputs->has_unseen_dates)
                return error_set(error, -ENODATA, "%s", inputs->count > 0 ? finding : "Found no files that match");
        if (since_ns > query->now_wall_ns)
                finding = "That time is in the future";
        return error_set(error, -ENODATA, "%s; the files cover %s to %s", finding,
                         FORMAT_WHEN(inputs->oldest_wall_ns),
                         FORMAT_WHEN(query->flushed ? query->now_wall_ns : inputs->newest_wall_ns));
}

void query_warn_uncovered(const struct query *query, uint64_t first_wall_ns, uint64_t last_wall_ns)
{
        uint64_t since_ns = query->selection.since_wall_ns, until_ns = query->selection.until_wall_ns;

        /* An open file shows no more than its last record, however long the machine has been idle since. */
        ARRAY_FOREACH(input, &query->inputs)
                if (query->flushed && input->end_ns == TIME_NEVER)
                        last_wall_ns = MAX(last_wall_ns, query->now_wall_ns);
        if (since_ns > 0 && until_ns == 0 && !query->flushed)
                until_ns = query->now_wall_ns;

        if (since_ns > 0 && saturating_sub(first_wall_ns, since_ns) >= NS_PER_MS)
                log_warning(0, "The window is only partly covered: it has nothing before %s",
                            FORMAT_WHEN(first_wall_ns));
        if (saturating_sub(until_ns, last_wall_ns) >= NS_PER_MS)
                log_warning(0, "The window is only partly covered: it has nothing after %s",
                            FORMAT_WHEN(last_wall_ns));
}
