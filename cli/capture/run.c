#include "capture/run.h"
#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

void capture_run_note(struct capture_run *run, const char *note)
{
        if (strings_contain(&run->notes, note))
                return;
        log_info("%s", note);
        (void)strings_add(&run->notes, note);
}

int capture_run_start(struct capture_run *run, json_object *parameters, struct error *error)
{
        _cleanup_json_ json_object *request = parameters, *reply = NULL;
        sigset_t signals;

        run->is_of_memory = json_get_bool(parameters, "memory");
        int r = client_connect(&run->client, run->cli, error);
        if (r < 0)
                return r;

        sigemptyset(&signals);
        sigaddset(&signals, SIGINT);
        sigaddset(&signals, SIGTERM);
        run->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
        if (run->signal_fd < 0)
                return error_set(error, -errno, "Cannot watch for signals: %m");

        r = client_send(&run->client, "Capture", TAKE_PTR(request), true, error);
        if (r >= 0)
                r = client_receive(&run->client, CLIENT_PATIENCE_NS, &reply, error);
        if (r < 0)
                return r;
        sigprocmask(SIG_BLOCK, &signals, NULL);

        run->id = json_get_u64(reply, "id");
        run->start_ns = json_get_u64(reply, "start_ns");
        run->folder = json_get_path(reply, "folder");
        if (!run->folder)
                return error_no_memory(error);
        if (access(run->folder, R_OK | X_OK) < 0)
                return error_set(error, -errno, "Cannot read %s, to which the daemon writes the capture: %m",
                                 run->folder);

        JSON_FOREACH(note, json_object_object_get(reply, "notes"))
        capture_run_note(run, json_object_get_string(note));
        return 0;
}

static void ask_to_stop(struct capture_run *run)
{
        json_object *parameters = json_object_new_object();
        struct signalfd_siginfo signal;
        struct error error;

        json_set_u64(parameters, "id", run->id);
        if (client_call(run->cli, "StopCapture", parameters, NULL, &error) >= 0)
                closep(&run->signal_fd);
        else if (read(run->signal_fd, &signal, sizeof(signal)) > 0)
                log_warning(0, "Cannot end the capture: %s", error.text);
}

static int next_reply(struct capture_run *run, json_object **ret, struct error *error)
{
        struct pollfd fds[] = { { .fd = run->signal_fd, .events = POLLIN },
                                { .fd = run->client.fd, .events = POLLIN } };

        if (!varlink_has_message(&run->client.input) &&
            poll(fds, ELEMENTSOF(fds), (int)(CLIENT_PATIENCE_NS / NS_PER_MS)) > 0 && fds[0].revents)
                ask_to_stop(run);
        return client_receive(&run->client, CLIENT_PATIENCE_NS, ret, error);
}

static void show_progress(json_object *reply, uint64_t duration_ns)
{
        log_progress(PATH_FORMAT("Capturing: %.1f s%s, %" PRIu64 " samples, %" PRIu64 " lost",
                                 (double)json_get_u64(reply, "elapsed_ns") / NS_PER_S,
                                 duration_ns > 0 ? PATH_FORMAT(" of %s", FORMAT_DURATION(duration_ns)) : "",
                                 json_get_u64(reply, "samples"), json_get_u64(reply, "lost")));
}

static int explain_ending(const struct capture_run *run, json_object *reply, uint64_t duration_ns,
                          struct error *error)
{
        const char *ending = json_get_text(reply, "ending"), *cause = NULL;

        if (streq(ending, "size") && run->is_of_memory)
                cause = "it ran out of room, on the disk or for pages to follow";
        else if (streq(ending, "size"))
                cause = "it reached the daemon's capture-size, or the room that keep-free leaves";
        else if (streq(ending, "shutdown"))
                cause = "the daemon is stopping";
        else if (streq(ending, "duration") && duration_ns == 0)
                cause = "it reached the daemon's capture-duration";
        if (cause)
                log_warning(0, "The capture ended after %s: %s.",
                            FORMAT_DURATION(json_get_u64(reply, "elapsed_ns")), cause);

        const char *write_error = json_get_text(reply, "write_error");
        if (*write_error && run->is_of_memory)
                return error_set(error, -EIO, "The daemon could not write the capture: %s", write_error);
        if (*write_error)
                log_warning(0, "The daemon could not write all of the capture: %s", write_error);
        return 0;
}

int capture_run_wait(struct capture_run *run, uint64_t duration_ns, struct error *error)
{
        if (duration_ns > 0)
                log_info("Capturing for %s; Ctrl-C ends it sooner.", FORMAT_DURATION(duration_ns));
        else
                log_info("Capturing until Ctrl-C.");

        for (;;) {
                _cleanup_json_ json_object *reply = NULL;

                int r = next_reply(run, &reply, error);
                if (r < 0)
                        return r;
                if (r == 0) {
                        log_progress("");
                        return explain_ending(run, reply, duration_ns, error);
                }
                show_progress(reply, duration_ns);
        }
}

void capture_run_done(struct capture_run *run)
{
        client_done(&run->client);
        closep(&run->signal_fd);
        strings_done(&run->notes);
        free(TAKE_PTR(run->folder));
}
