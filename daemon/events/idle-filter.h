#pragma once

/* Which of an event's samples of the idle task the stream leaves out. */
enum idle_filter {
        IDLE_FILTER_NONE,
        IDLE_FILTER_LOOP, /* those of the idle loop, but not of the interrupts and softirqs on top of it */
        IDLE_FILTER_TASK, /* all, as exclude_idle does */
};
