#include "vitals/news.h"

#include <perfrec/clock.h>
#include <perfrec/quantity.h>

/* Pressure and steal count from this part of the time. A little of them is always there, and would fill the files.
 */
#define SHARE_DIVISOR 200U
/* A level counts as moved by this part of itself, within these bounds. */
#define MOVE_DIVISOR 32U
#define MOVE_MIN_BYTES MIB
#define MOVE_MAX_BYTES (32 * MIB)

void vital_news_free(struct vital_news *news)
{
        if (!news)
                return;
        array_done(&news->entries);
        strings_done(&news->texts);
        free(news);
}

/* Entries of one subject come together, and share its texts. */
static bool keep_texts(struct strings *texts, struct vital_subject *subject)
{
        bool is_last = texts->count > 0 && streq(texts->items[texts->count - 2], subject->cgroup) &&
                       streq(texts->items[texts->count - 1], subject->process);

        if (!is_last && strings_add(texts, subject->cgroup) < 0)
                return false;
        if (!is_last && strings_add(texts, subject->process) < 0) {
                free(texts->items[--texts->count]);
                return false;
        }
        subject->cgroup = texts->items[texts->count - 2];
        subject->process = texts->items[texts->count - 1];
        return true;
}

void vital_news_add(struct vital_news **news, const struct vital_entry *entry)
{
        struct vital_entry copy = *entry;

        *news = *news ?: calloc(1, sizeof(**news));
        if (*news && keep_texts(&(*news)->texts, &copy.subject))
                (void)array_append(&(*news)->entries, copy);
}

bool vital_news_add_growth(struct vital_news **news, struct vital_entry entry)
{
        bool is_pressure = entry.vital <= VITAL_IO_PRESSURE;
        uint64_t duration_us = (entry.until_ns - entry.since_ns) / NS_PER_US;

        if (is_pressure)
                entry.value = MIN(entry.value, duration_us);
        if (entry.value <= (is_pressure || entry.vital == VITAL_STEAL ? duration_us / SHARE_DIVISOR : 0))
                return false;
        vital_news_add(news, &entry);
        return true;
}

void vital_news_add_level(struct vital_news **news, struct vital_entry entry, uint64_t before_bytes)
{
        struct vital_entry before = entry;

        before.until_ns = entry.since_ns;
        before.value = before_bytes;
        vital_news_add(news, &before);
        if (entry.value != before_bytes)
                vital_news_add(news, &entry);
}

bool vital_level_has_moved(uint64_t told_bytes, uint64_t bytes)
{
        return MAX(told_bytes, bytes) - MIN(told_bytes, bytes) >=
               MIN(MAX(told_bytes / MOVE_DIVISOR, MOVE_MIN_BYTES), MOVE_MAX_BYTES);
}
