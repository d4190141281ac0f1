/* What a reading has found, on its way into the files. */
#pragma once

#include <perfrec/strings.h>
#include <perfrec/vital-entry.h>

/* All zeroes is empty. */
struct vital_news {
        ARRAY(struct vital_entry) entries;
        struct strings texts; /* of their subjects */
        uint64_t since_ns;    /* the reading before, if this one was a job; else 0 */
};

void vital_news_free(struct vital_news *news);
DEFINE_CLEANUP(struct vital_news *, vital_news_free)

/* Copies the entry, and makes the news if there is none yet. Without memory the entry is left out. */
void vital_news_add(struct vital_news **news, const struct vital_entry *entry);

/* Adds the growth of a counter, unless it is too little to tell. Says whether it did. */
bool vital_news_add_growth(struct vital_news **news, struct vital_entry entry);
/* States a level as it was at the entry's start, so that any file has it, and then adds the entry. */
void vital_news_add_level(struct vital_news **news, struct vital_entry entry, uint64_t before_bytes);

/* Whether a level has moved enough to tell. */
bool vital_level_has_moved(uint64_t told_bytes, uint64_t bytes);

/* As the kernel's files call them. */
static const char *const pressure_resources[] = {
        [VITAL_CPU_PRESSURE] = "cpu",
        [VITAL_MEMORY_PRESSURE] = "memory",
        [VITAL_IO_PRESSURE] = "io",
};
