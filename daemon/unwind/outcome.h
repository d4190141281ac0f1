/* How the unwinding of a sample's user stack ended. */
#pragma once

enum stack_outcome {
        STACK_COMPLETE,  /* at the thread's entry point */
        STACK_TRUNCATED, /* deeper than the copy, or than the most frames */
        STACK_SHORTENED, /* deeper than what was kept of the copy while the queue was filling up */
        STACK_LATE,      /* a table did not come in time */
        STACK_NO_TABLE,  /* at code with neither a table nor a frame pointer */
        STACK_BROKEN,    /* the table's rule could not be followed, or led to no code */
        STACK_OUTCOMES,
};

static const char *const stack_outcome_names[] = { "complete",   "truncated", "shortened",
                                                   "table_late", "no_table",  "broken" };
