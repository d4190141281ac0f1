#pragma once

/* These numbers are in the files. Like is kept with like, since that compresses best. */
enum summary_section {
        SECTION_START = 0,
        SECTION_TASKS = 1,
        SECTION_TEXTS = 2,
        SECTION_CELLS = 3,
        SECTION_SAMPLES = 4,
        SECTION_TIMES = 5,
        SECTION_LOSSES = 6,
        SECTION_VITALS = 7,
        SECTION_LACKS_VITALS = 8,
        SECTION_COUNT,
};
