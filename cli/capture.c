#include "capture/request.h"
#include "capture/run.h"
#include "files/cut-file.h"
#include "files/draft.h"
#include "query/notes.h"
#include "verbs.h"
#include <inttypes.h>
#include <perfrec/log.h>
#include <perfrec/own-record.h>
#include <perfrec/quantity.h>

/* The draft is not kept, since it would be left behind if we were killed during the capture. */
static int check_output(const char *target, struct error *error)
{
        _cleanup_(draft_done) struct draft draft = { .fd = -1 };

        if (target_is_recorded(target))
                return error_set(error, -EINVAL, "%s is part of a recording; name another file with -o", target);
        return draft_open(&draft, target, error);
}

/* Done as soon as the capture runs, since retention may delete the files before it ends. */
static int gather_past(struct capture_request *request, const struct capture_run *run, struct error *error)
{
        request->past.selection.since_ns = saturating_sub(run->start_ns, request->before_ns);
        request->past.selection.until_ns = run->start_ns + 1;

        int r = query_find_inputs(&request->past, run->cli, NULL, 0, error);
        return r < 0 ? error_prefix(error, r, "--before") : 0;
}

/* The sample clock starts anew with each boot, so files of earlier ones can seem to be in the window. */
static struct replay_part past_of_boot(const struct query *past, uint64_t boot)
{
        const struct inputs *inputs = &past->inputs;

        for (size_t i = 0; i < inputs->count; i++)
                if (inputs->items[i].boot == boot)
                        return (struct replay_part){ &inputs->items[i], inputs_count_boot(inputs, i),
                                                     &past->selection };
        return (struct replay_part){ .selection = &past->selection };
}

static void report(const struct capture_request *request, const struct replay_part *past,
                   const struct cut_result *result)
{
        uint64_t covered_ns = past->inputs ? saturating_sub(past->selection->until_ns, past->inputs->start_ns) : 0;

        ARRAY_FOREACH(problem, &result->problems)
                log_warning(0, "Read only a part of %s", *problem);
        log_info("Wrote %s: %" PRIu64 " samples, %" PRIu64 " lost, %s",
                 streq(request->output, "-") ? "standard output" : request->output, result->n_samples,
                 result->n_lost, FORMAT_SIZE(result->file_bytes));
        if (covered_ns < request->before_ns)
                log_warning(0, "The recording reaches back only %s of the %s asked for",
                            FORMAT_DURATION(covered_ns), FORMAT_DURATION(request->before_ns));
}

/* Some come only while it runs, such as that an event is multiplexed. */
static void print_notes(struct capture_run *run, const struct inputs *inputs)
{
        ARRAY_FOREACH(input, inputs)
                ARRAY_FOREACH(fact, &input->facts)
                        if (startswith(*fact, FACT_NOTE "="))
                                capture_run_note(run, *fact + strlen(FACT_NOTE "="));
}

static int write_output(const struct capture_request *request, struct capture_run *run, struct error *error)
{
        _cleanup_(inputs_done) struct inputs present = { 0 };
        _cleanup_(cut_result_done) struct cut_result result = { 0 };
        _cleanup_(draft_done) struct draft draft = { .fd = -1 };
        _cleanup_(strings_done) struct strings gaps = { 0 };
        const struct selection everything = { 0 };

        int r = inputs_add(&present, run->folder, &everything, error);
        if (r < 0)
                return r;
        ARRAY_FOREACH(problem, &present.problems)
                log_warning(0, "Left out %s", *problem);
        if (present.count == 0)
                return error_set(error, -ENODATA, "The daemon left no readable file in %s", run->folder);

        const struct replay_part parts[] = { past_of_boot(&request->past, present.items[0].boot),
                                             { present.items, present.count, &everything } };
        struct cut cut = request->cut;
        cut.parts = parts;
        cut.n_parts = ELEMENTSOF(parts);

        r = draft_open(&draft, request->output, error);
        if (r >= 0)
                r = cut_write(&cut, draft.fd, &result, error);
        if (r < 0)
                return r;
        /* The file is worth having even if this fails. */
        (void)notes_add_file_gaps(&gaps, draft.fd);
        cut_note_pipe(request->output);
        r = draft_publish(&draft, request->output, error);
        if (r < 0)
                return r;
        print_notes(run, &request->past.inputs);
        print_notes(run, &present);
        report(request, &parts[0], &result);
        notes_log(&gaps);
        return 0;
}

int verb_capture(struct cli *cli, struct error *error)
{
        _cleanup_(capture_request_done) struct capture_request request = { 0 };
        _cleanup_(capture_run_done) struct capture_run run = { .cli = cli, .client = CLIENT_INIT, .signal_fd = -1 };

        int r = capture_request_parse(&request, cli, error);
        if (r <= 0)
                return r;

        r = check_output(request.output, error);
        if (r >= 0 && request.before_ns > 0)
                r = query_check_recording(&request.past, cli, error);
        if (r >= 0)
                r = capture_run_start(&run, capture_request_parameters(&request), error);
        if (r >= 0 && request.before_ns > 0)
                r = gather_past(&request, &run, error);
        if (r >= 0)
                r = capture_run_wait(&run, request.duration_ns, error);
        return r < 0 ? r : write_output(&request, &run, error);
}
