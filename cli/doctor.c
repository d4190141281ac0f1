#include "doctor/probe.h"
#include "verbs.h"

#include <perfrec/text.h>

int verb_doctor(struct cli *cli, struct error *error)
{
        static const char *const verdicts[] = {
                [VERDICT_OK] = "ok", [VERDICT_WARNING] = "warn", [VERDICT_FAILURE] = "FAIL"
        };
        const struct verb_usage usage = {
                .synopsis = "perfrec doctor [OPTION]...",
                .summary = "Says what this machine allows, and how to mend what it does not. Changes nothing.",
                .operands = OPERANDS_NONE,
        };
        struct finding findings[DIAGNOSIS_FINDINGS_MAX];
        struct symptoms symptoms;
        int status = EXIT_SUCCESS;

        int r = cli_parse(cli, &usage, error);
        if (r <= 0)
                return r;

        probe_symptoms(cli, &symptoms);
        size_t n_findings = diagnose(&symptoms, findings);

        for (const struct finding *finding = findings; finding < findings + n_findings; finding++) {
                printf("%-4s  %-14s  %s\n", verdicts[finding->verdict], finding->check,
                       TEXT_ESCAPED(finding->text));
                if (finding->remedy)
                        printf("%22sTo mend: %s\n", "", TEXT_ESCAPED(finding->remedy));
                if (finding->verdict == VERDICT_FAILURE)
                        status = EXIT_FAILURE;
        }
        return status;
}
