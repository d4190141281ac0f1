/* Parses any text as a list of events, against this machine's sysfs and tracefs. No event is opened. */
#include "events/event.h"
#include "fuzz.h"
#include <fcntl.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        _cleanup_free_ char *text = strndup((const char *)data, n_bytes);
        _cleanup_(event_list_done) struct event_list events = { 0 };
        const struct event_request request = { .specs = { .items = &text, .count = 1 } };
        struct error error = { "" };
        size_t n_in_groups = 0;

        require(root_fd >= 0 && text);
        if (event_list_parse(&request, root_fd, &events, &error) < 0) {
                require(error.text[0] != '\0');
                return 0;
        }

        ARRAY_FOREACH(event, &events)
                n_in_groups += event->group_size;
        require(events.count > 0 && events.count <= EVENTS_MAX && n_in_groups == events.count);
        return 0;
}
