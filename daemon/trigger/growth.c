#include "trigger/growth.h"
#include "work/helper-process.h"
#include <perfrec/file.h>
#include <perfrec/text.h>

/* Other incidents wait to be saved meanwhile. */
#define PATIENCE_NS (10 * NS_PER_S)
/* The helper holds each open. */
#define INPUTS_MAX 256U

struct exchange {
        struct helper *helper;
        struct replay_part part; /* the inputs that it has not been sent */
        int symbols_fd;
};

static void exchange_done(struct exchange *exchange)
{
        helper_stop(exchange->helper);
        closep(&exchange->symbols_fd);
}

/* The newest come first. */
static int open_next_input(struct replay_part *part)
{
        int fd = -ENOENT;

        while (fd < 0 && part->n_inputs > 0)
                fd = input_open(&part->inputs[--part->n_inputs]);
        return fd;
}

static int send_file(struct exchange *exchange, const struct spikes_reply *reply)
{
        _cleanup_close_ int fd = -ENOENT;

        if (reply->kind == SPIKES_WANTS_INPUT)
                fd = open_next_input(&exchange->part);
        else if (reply->file >= SYMBOL_FILE_KINDS || reply->id.size > BUILD_ID_MAX_BYTES)
                return -EPROTO;
        else if (exchange->symbols_fd >= 0)
                fd = symbol_store_open(exchange->symbols_fd, &reply->id, reply->file);
        return fd_message_send(exchange->helper->socket_fd, "", 1, &fd, fd >= 0);
}

static int converse(struct exchange *exchange, const struct spikes_request *request, struct spikes_reply *reply,
                    struct error *error)
{
        uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
        char path[PATH_MAX];

        int r = helper_find("perfrecd-spikes", path, error)
                        ?: helper_start(path, SPIKES_PROTOCOL_VERSION, -1, &exchange->helper, error);
        if (r < 0)
                return r;

        r = fd_message_send(exchange->helper->socket_fd, request, sizeof(*request), NULL, 0);
        while (r >= 0) {
                int left_ms = (int)(saturating_sub(deadline_ns, clock_now_ns()) / NS_PER_MS);

                r = left_ms > 0 ? helper_receive(exchange->helper, left_ms, -1, reply, sizeof(*reply)) : -ETIMEDOUT;
                reply->text[sizeof(reply->text) - 1] = '\0';
                if (r >= 0 && reply->kind == SPIKES_DONE)
                        return reply->status < 0 ? error_set(error, reply->status, "%s", reply->text) : 0;
                if (r >= 0)
                        r = send_file(exchange, reply);
        }
        return error_set(error, r, "perfrecd-spikes has failed: %m");
}

uint64_t growth_describe(const struct spikes_request *request, struct replay_part part, const char *symbols_path,
                         char ret_text[static SPIKES_TEXT_BYTES])
{
        size_t n_left_out = saturating_sub(part.n_inputs, INPUTS_MAX);
        _cleanup_(exchange_done) struct exchange exchange = {
                .part = { .inputs = part.inputs + n_left_out, .n_inputs = part.n_inputs - n_left_out },
                .symbols_fd = open(symbols_path, O_PATH | O_DIRECTORY | O_CLOEXEC),
        };
        struct spikes_reply reply = { 0 };
        struct error error;

        int r = converse(&exchange, request, &reply, &error);
        text_copy(ret_text, SPIKES_TEXT_BYTES,
                  r >= 0          ? reply.text
                  : r == -ENODATA ? ""
                                  : PATH_FORMAT("What grew is unknown: %s.", error.text));
        return exchange.helper ? helper_take_cpu_ns(exchange.helper) : 0;
}
