/* perfrecd-spikes: finds the spike of one incident and names what grew in it, as perfrec timeline would. */
#include "elf/sandbox.h"
#include "trigger/policy.h"
#include "trigger/protocol.h"

#include <perfrec/fd-message.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/spikes.h>
#include <perfrec/text.h>

static bool reply_send(struct spikes_reply reply)
{
        reply.version = SPIKES_PROTOCOL_VERSION;
        return TEMP_FAILURE_RETRY(write(STDIN_FILENO, &reply, sizeof(reply))) == sizeof(reply);
}

static int ask_for_file(struct spikes_reply reply)
{
        int fds[MESSAGE_FDS_MAX];
        char byte;

        return reply_send(reply) && fd_message_receive(STDIN_FILENO, &byte, 1, fds) == 1 ? fds[0] : -ENOENT;
}

static int open_stored(const struct build_id *id, enum symbol_file file)
{
        return ask_for_file((struct spikes_reply){ .kind = SPIKES_WANTS_SYMBOLS, .file = file, .id = *id });
}

static int receive_inputs(struct inputs *inputs, const struct selection *selection, struct error *error)
{
        for (;;) {
                _cleanup_close_ int fd = ask_for_file((struct spikes_reply){ .kind = SPIKES_WANTS_INPUT });
                if (fd < 0)
                        return 0;

                int r = inputs_add_fd(inputs, fd, "the recording", selection, error);
                if (r < 0)
                        return r;
        }
}

static bool is_in(const struct selection *watched, const struct spike *spike, const struct timeline *timeline)
{
        ARRAY_FOREACH(symptom, &spike->symptoms)
                if (selection_has_cgroup(watched, symptom->subject.cgroup))
                        return true;
        return spike_has_cpu(spike) && selection_has_cgroup(watched, timeline->tasks.items[spike->task].cgroup);
}

static bool is_of_kinds(const struct spike *spike, uint64_t kinds)
{
        ARRAY_FOREACH(symptom, &spike->symptoms)
                if (kinds & 1U << symptom->kind)
                        return true;
        return false;
}

/* What the trigger watches counts more than any rank. Of equal ranks, the larger comes first. */
static struct spike *choose_spike(const struct spikes *spikes, const struct timeline *timeline,
                                  struct spikes_request *request, bool of_cpu)
{
        const struct selection watched = { .cgroups = { (char *[]){ request->cgroup }, .count = 1 } };
        struct spike *best = NULL;
        unsigned best_rank = 0;

        ARRAY_FOREACH(spike, spikes) {
                bool is_watched = is_in(&watched, spike, timeline);
                unsigned rank = spike_rank(spike->span, is_watched, request->incident_since_wall_ns,
                                           request->fired_wall_ns);

                rank += rank > 0 && is_of_kinds(spike, request->kinds) ? UINT8_MAX : 0;
                if (rank > best_rank && (of_cpu ? spike_has_cpu(spike) : spike->symptoms.count > 0)) {
                        best = spike;
                        best_rank = rank;
                }
        }
        return best;
}

/* Appends a sentence. */
static void describe(const struct spike *spike, const struct timeline *timeline, uint64_t fired_ns,
                     char text[static SPIKES_TEXT_BYTES])
{
        uint64_t since_ns = spike->span.since_ns, distance_ns = MAX(since_ns, fired_ns) - MIN(since_ns, fired_ns);

        text_copy(text, SPIKES_TEXT_BYTES,
                  PATH_FORMAT("%s%sFrom %s %s the firing, %s.", text, *text ? " " : "",
                              FORMAT_DURATION(ALIGN_TO(distance_ns ?: 1, NS_PER_S)),
                              since_ns > fired_ns ? "after" : "before", SPIKE_TEXT(spike, timeline)));
}

static int answer(struct spikes_request *request, char text[static SPIKES_TEXT_BYTES], struct error *error)
{
        const struct selection selection = { .since_ns = request->window.since_ns,
                                             .until_ns = request->window.until_ns };
        const struct symbolizer_options options = { .no_inline = true, .open_stored = open_stored };
        _cleanup_(inputs_done) struct inputs inputs = { 0 };
        _cleanup_(symbolizer_freep) struct symbolizer *symbolizer = NULL;
        _cleanup_(timeline_done) struct timeline timeline = { 0 };
        _cleanup_(spikes_done) struct spikes spikes = { 0 };

        int r = receive_inputs(&inputs, &selection, error);
        if (r < 0)
                return r;
        if (symbolizer_new(&options, &symbolizer) < 0)
                return error_no_memory(error);

        const struct replay_part part = { inputs.items, inputs.count, &selection };
        r = timeline_build(&part, &(struct timeline_options){ .vitals = true, .one_thread = true }, symbolizer,
                           &timeline, error);
        if (r < 0)
                return r;
        if (spikes_find(&timeline, &spikes) < 0 || spikes_add_vitals(&timeline, &spikes) < 0)
                return error_no_memory(error);

        struct spike *of_cpu = choose_spike(&spikes, &timeline, request, true);
        struct spike *of_vitals = choose_spike(&spikes, &timeline, request, false);
        r = of_cpu ? spikes_explain(of_cpu, 1, &timeline, &part, &(struct profile_options){ 0 }, symbolizer, error)
                   : 0;
        if (r < 0)
                return r;

        if (of_cpu)
                describe(of_cpu, &timeline, request->fired_wall_ns, text);
        else
                text_copy(text, SPIKES_TEXT_BYTES, "CPU use has no spike.");
        if (of_vitals && of_vitals != of_cpu)
                describe(of_vitals, &timeline, request->fired_wall_ns, text);
        return 0;
}

static int serve(void)
{
        struct spikes_reply reply = { .status = sandbox_enter(), .kind = SPIKES_DONE };
        struct spikes_request request = { 0 };
        int fds[MESSAGE_FDS_MAX];
        struct error error;

        if (!reply_send(reply) || reply.status < 0 ||
            fd_message_receive(STDIN_FILENO, &request, sizeof(request), fds) < 0)
                return EXIT_FAILURE;

        reply.status = answer(&request, reply.text, &error);
        if (reply.status < 0)
                text_copy(reply.text, sizeof(reply.text), error.text);
        return reply_send(reply) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, _unused_ char **argv)
{
        return helper_main(argc, serve);
}
