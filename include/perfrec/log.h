/* Messages go to the journal when standard error is connected to it, and otherwise to standard error. */
#pragma once

#include <perfrec/macro.h>
#include <syslog.h>

/* Names for the journal's PERFRECD_RECORDING= and PERFRECD_EVENT= fields. Either may be NULL. */
struct log_fields {
        const char *recording;
        const char *event;
};

/* Returns the code, a negative errno or 0, which is also what %m prints. Control characters are escaped. */
int log_full(int priority, int code, struct log_fields fields, const char *format, ...) _printf_(4, 5);

#define log_error(code, ...) log_full(LOG_ERR, code, (struct log_fields){ 0 }, __VA_ARGS__)
#define log_warning(code, ...) log_full(LOG_WARNING, code, (struct log_fields){ 0 }, __VA_ARGS__)
#define log_info(...) log_full(LOG_INFO, 0, (struct log_fields){ 0 }, __VA_ARGS__)
#define log_event(priority, event, ...) log_full(priority, 0, (struct log_fields){ NULL, event }, __VA_ARGS__)
#define log_recording(priority, recording, event, ...)                                                             \
        log_full(priority, 0, (struct log_fields){ recording, event }, __VA_ARGS__)

/* Rewrites the terminal's last line. The next message, or an empty text, clears it. Silent off a terminal. */
void log_progress(const char *text);

struct rate_limit {
        uint64_t next_ns;
};

/* True at most once per interval. */
bool rate_limit_allows(struct rate_limit *limit, uint64_t now_ns, uint64_t interval_ns);
