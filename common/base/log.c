#include <inttypes.h>
#include <perfrec/error.h>
#include <perfrec/log.h>
#include <perfrec/text.h>
#include <stdarg.h>
#include <sys/stat.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#define CLEAR_LINE "\r\033[K"

static bool stderr_is_journal(void)
{
        const char *stream = getenv("JOURNAL_STREAM");
        struct stat status;
        char identity[48];

        if (!stream || fstat(STDERR_FILENO, &status) < 0)
                return false;
        snprintf(identity, sizeof(identity), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
        return streq(stream, identity);
}

static int send_to_journal(int priority, int code, struct log_fields fields, const char *line)
{
        char text[5][4200];
        struct iovec vector[ELEMENTSOF(text)];
        int n = 0;

        snprintf(text[n++], sizeof(text[0]), "MESSAGE=%s", line);
        snprintf(text[n++], sizeof(text[0]), "PRIORITY=%d", priority);
        if (code < 0)
                snprintf(text[n++], sizeof(text[0]), "ERRNO=%d", -code);
        if (fields.recording)
                snprintf(text[n++], sizeof(text[0]), "PERFRECD_RECORDING=%s", fields.recording);
        if (fields.event)
                snprintf(text[n++], sizeof(text[0]), "PERFRECD_EVENT=%s", fields.event);
        for (int i = 0; i < n; i++)
                vector[i] = (struct iovec){ text[i], strlen(text[i]) };
        return sd_journal_sendv(vector, n);
}

int log_full(int priority, int code, struct log_fields fields, const char *format, ...)
{
        char message[2048], line[4096];
        va_list arguments;

        int length = fields.recording ? snprintf(message, sizeof(message), "%.200s: ", fields.recording) : 0;
        va_start(arguments, format);
        error_format(message + length, sizeof(message) - (size_t)length, code, format, arguments);
        va_end(arguments);
        text_escape(message, line, sizeof(line));

        if (!stderr_is_journal() || send_to_journal(priority, code, fields, line) < 0)
                fprintf(stderr, "%s%s: %s\n", isatty(STDERR_FILENO) ? CLEAR_LINE : "",
                        program_invocation_short_name, line);
        return code;
}

void log_progress(const char *text)
{
        if (isatty(STDERR_FILENO))
                fprintf(stderr, CLEAR_LINE "%s", text);
}

bool rate_limit_allows(struct rate_limit *limit, uint64_t now_ns, uint64_t interval_ns)
{
        if (now_ns < limit->next_ns)
                return false;
        limit->next_ns = now_ns + interval_ns;
        return true;
}
