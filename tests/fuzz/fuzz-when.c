/* Parses any text as an instant. What is printed for it must be read back as the same millisecond. */
#include "fuzz.h"
#include "query/when.h"
#include <perfrec/clock.h>

#define NOW_WALL_NS (UINT64_C(1798168320) * NS_PER_S)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_free_ char *text = strndup((const char *)data, n_bytes);
        struct error error = { "" };
        uint64_t wall_ns = 0, again_ns = 0, until_ns;

        /* A zone that changes its clocks, and needs no file. */
        require(text && setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1) == 0);
        if (when_parse_window(text, text, NOW_WALL_NS, &wall_ns, &until_ns, &error) < 0) {
                require(error.text[0] != '\0');
                return 0;
        }

        require(wall_ns > 0);
        /* Only an offset from now reaches further. */
        if (wall_ns / NS_PER_S < INT64_MAX / NS_PER_S)
                require(when_parse_window(FORMAT_WHEN(wall_ns), NULL, NOW_WALL_NS, &again_ns, &until_ns, &error) >=
                                0 &&
                        again_ns / NS_PER_MS == wall_ns / NS_PER_MS);
        return 0;
}
