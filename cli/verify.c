#include "inspect/audit.h"
#include "verbs.h"

#include <inttypes.h>
#include <perfrec/text.h>

static void print_findings(const char *path, const char *kind, const struct strings *findings)
{
        ARRAY_FOREACH(finding, findings)
                printf("%s: %s%s\n", TEXT_ESCAPED(path), kind, TEXT_ESCAPED(*finding));
}

/* Returns whether the file is sound. Fails only if there is nothing to say of its records. */
static int verify_file(const char *path, struct error *error)
{
        _cleanup_(census_done) struct census census = { 0 };
        _cleanup_(audit_done) struct audit audit = { 0 };
        _cleanup_(strings_done) struct strings faults = { 0 }, remarks = { 0 };
        struct reader_record record;

        int r = census_open(&census, path, error);
        if (r >= 0)
                r = audit_begin(&audit, reader_file(census.reader), error);
        if (r < 0)
                return r;

        while (r >= 0 && (r = census_next(&census, &record, error)) > 0)
                r = audit_record(&audit, &census, &record, error);
        if (audit_end(&audit, &census, r >= 0, &faults, &remarks) < 0 ||
            (r < 0 && strings_add(&faults, error->text) < 0))
                return error_no_memory(error);

        print_findings(path, "note: ", &remarks);
        print_findings(path, "", &faults);
        if (faults.count > 0)
                printf("%s: FAILED, %" PRIu64 " samples can be read\n", TEXT_ESCAPED(path), census.n_samples);
        else
                printf("%s: OK, %s, %" PRIu64 " samples, %" PRIu64 " lost\n", TEXT_ESCAPED(path),
                       census_state(&census), census.n_samples, census_lost(&census));
        return faults.count == 0;
}

int verb_verify(struct cli *cli, struct error *error)
{
        const struct verb_usage usage = {
                .synopsis = "perfrec verify [OPTION]... FILE...",
                .summary = "Checks that perf.data files are sound. The FILE - is standard input.",
                .operands = OPERANDS_FILES,
        };
        int status = EXIT_SUCCESS;

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;

        for (size_t i = 0; i < cli->n_operands; i++) {
                r = verify_file(cli->operands[i], error);
                if (r < 0)
                        printf("%s: FAILED, %s\n", TEXT_ESCAPED(cli->operands[i]), TEXT_ESCAPED(error->text));
                if (r <= 0)
                        status = EXIT_FAILURE;
        }
        return status;
}
