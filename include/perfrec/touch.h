/* Tells which files the samples of a recording's file need symbols from. */
#pragma once

#include <perfrec/view.h>

/* Called about once for each process and identified file that its samples touch. A sample with a copy of the stack
 * touches all that are mapped, since unwinding may lead anywhere. */
struct touch_listener {
        void (*touched)(void *context, const struct view *view, const struct mapping *mapping, bool first_in_file);
        void *context;
};
