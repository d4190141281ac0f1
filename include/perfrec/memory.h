/* Growth in memory, as files have it: ordinary samples of an event that is known by its name.
 *
 * A sample has the user stack that touched memory which was still resident when the capture ended. Its period is
 * bytes. */
#pragma once

#define MEMORY_EVENT_NAME "resident-bytes"
/* A fact of such a file: by how many bytes the processes that grew have grown, as the kernel counts it. */
#define FACT_RESIDENT_GROWTH "resident_growth"
