#include "symbols/copier.h"
#include <perfrec/clock.h>

#define POLL_MS 50
#define PATIENCE_NS (2 * NS_PER_MINUTE)

void copier_rest(struct copier *copier)
{
        helper_stop(TAKE_PTR(copier->helper));
}

static int prepare_helper(struct copier *copier)
{
        bool urgent = copier->is_urgent(copier->context);
        struct error error;

        if (copier->helper && copier->is_idle != urgent)
                return 0;
        copier_rest(copier);

        int r = helper_start(copier->helper_path, &copier->helper, &error);
        copier->is_idle = !urgent;
        if (r >= 0 && copier->is_idle)
                helper_make_idle(copier->helper);
        return r;
}

static int await_reply(struct copier *copier, struct elf_reply *ret)
{
        uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
        int r;

        do
                r = helper_receive(copier->helper, POLL_MS, ret);
        while (r == -ETIMEDOUT && clock_now_ns() < deadline_ns &&
               !(copier->is_idle && copier->is_urgent(copier->context)));
        return r;
}

int copier_ask(struct copier *copier, struct elf_request request, int input_fd, int output_fd,
               struct elf_reply *ret)
{
        for (int attempt = 0; attempt < 2; attempt++) {
                /* Its own error, such as -ENOENT, would be taken for one of the binary. */
                int r = prepare_helper(copier);
                if (r < 0)
                        return -EPIPE;
                if (output_fd >= 0 && ftruncate(output_fd, 0) < 0)
                        return -errno;

                r = helper_send(copier->helper, request, (int[]){ input_fd, output_fd }, output_fd >= 0 ? 2 : 1);
                if (r >= 0)
                        r = await_reply(copier, ret);
                if (r >= 0)
                        return ret->status;
                copier_rest(copier);
        }
        return -EPIPE;
}
