#include "ship/rclone.h"

#include <inttypes.h>
#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#define EXIT_NOT_STARTED 127
#define OUTPUT_MAX_BYTES (16 * MIB)
#define COMPLAINT_BYTES 8192
#define SECRET_MIN_BYTES 4

static const char *config_path(const struct ship_config *config, char path[static PATH_MAX])
{
        return config->rclone_config_path ?: ship_credential_path("rclone.conf", path);
}

/* Takes NAME=VALUE, from rclone's configuration or the environment. */
static void hide_setting(char *text, const char *setting)
{
        static const char *const hints[] = { "key", "pass", "secret", "token", "sas_url", "credentials", "auth" };
        const char *name = PATH_FORMAT("%.*s", (int)strcspn(setting, "="), setting), *equals = strchr(setting, '=');
        const char *value = text_strip(PATH_FORMAT("%s", equals ? equals + 1 : ""));
        size_t n_bytes = strlen(value);

        for (size_t i = 0; i < ELEMENTSOF(hints) && n_bytes >= SECRET_MIN_BYTES; i++)
                if (strcasestr(name, hints[i]))
                        for (char *found = text; (found = strstr(found, value)); found += n_bytes)
                                memset(found, '*', n_bytes);
}

static void hide_secrets(const struct ship_config *config, char *text)
{
        _cleanup_(buffer_done) struct buffer settings = { 0 };
        const char *path = config_path(config, (char[PATH_MAX]){ 0 }) ?: getenv("RCLONE_CONFIG")
                ?: PATH_FORMAT("%s/rclone/rclone.conf", getenv("XDG_CONFIG_HOME") ?: PATH_FORMAT("%s/.config", getenv("HOME") ?: ""));

        for (char **variable = environ; *variable; variable++)
                hide_setting(text, *variable);
        if (file_read(AT_FDCWD, path, OUTPUT_MAX_BYTES, &settings) >= 0)
                for (char *rest = (char *)settings.data; rest;)
                        hide_setting(text, strsep(&rest, "\n"));

        /* A URL may have a password before its host, and a signature in its query. */
        for (char *url = text; (url = strstr(url, "://"));) {
                url += strlen("://");
                char *at = memrchr(url, '@', strcspn(url, "/ \"\n")), *query = url + strcspn(url, "? \"\n");

                if (at)
                        memset(url, '*', (size_t)(at - url));
                if (*query == '?')
                        memset(query + 1, '*', strcspn(query + 1, " \"\n"));
        }
}

static int explain(const struct ship_config *config, const char *verb, int status, int log_fd, struct error *error)
{
        char text[COMPLAINT_BYTES] = "";
        off_t start = MAX(lseek(log_fd, 0, SEEK_END) - (off_t)sizeof(text) + 1, (off_t)0);

        if (WIFSIGNALED(status))
                return error_set(error, -EIO, "rclone %s was killed by signal %d", verb, WTERMSIG(status));
        if (pread(log_fd, text, sizeof(text) - 1, start) < 0)
                return error_set(error, -errno, "rclone %s failed, and its message cannot be read: %m", verb);
        if (WEXITSTATUS(status) == EXIT_NOT_STARTED)
                return error_set(error, -ENOENT, "Cannot run rclone: %s; is the package rclone installed?",
                                 text_strip(text));
        hide_secrets(config, text);

        /* The last message may have several lines. Each message starts with its time. */
        char *last = text_strip(text);
        struct tm unused;
        for (char *line = last, *rest; line; line = strchr(line + 1, '\n'))
                if ((rest = strptime(line, " %Y/%m/%d %H:%M:%S ", &unused)))
                        last = rest;
        return error_set(error, -EIO, "rclone %s failed: %.600s", verb, last);
}

static int make_command(const struct ship_config *config, const char *const *words, struct strings *command)
{
        /* Retries are ours, with backoff. */
        static const char *const always[] = { "--retries=1",         "--low-level-retries=2", "--contimeout=30s",
                                              "--timeout=2m",        "--ask-password=false",  "--stats=0",
                                              "--use-json-log=false" };
        const char *path = config_path(config, (char[PATH_MAX]){ 0 });

        int r = strings_add(command, "rclone");
        for (; r >= 0 && *words; words++)
                r = strings_add(command, *words);
        for (size_t i = 0; r >= 0 && i < ELEMENTSOF(always); i++)
                r = strings_add(command, always[i]);
        if (r >= 0 && path)
                r = strings_addf(command, "--config=%s", path);
        if (r >= 0 && config->bandwidth_bytes > 0)
                r = strings_addf(command, "--bwlimit=%" PRIu64 "B", config->bandwidth_bytes);
        return r < 0 ? r : array_append(command, NULL);
}

int rclone_run(const struct ship_config *config, const char *const *words, struct buffer *output,
               struct error *error)
{
        _cleanup_(strings_done) struct strings command = { 0 };
        pid_t parent = getpid();
        int status;

        if (make_command(config, words, &command) < 0)
                return error_no_memory(error);

        _cleanup_close_ int output_fd = memfd_create("output", MFD_CLOEXEC),
                            log_fd = memfd_create("log", MFD_CLOEXEC);
        pid_t pid = output_fd < 0 || log_fd < 0 ? -1 : fork();
        if (pid == 0) {
                /* One that outlived us would write beside our successor's. */
                if (prctl(PR_SET_PDEATHSIG, SIGKILL) >= 0 && getppid() == parent &&
                    dup2(output_fd, STDOUT_FILENO) >= 0 && dup2(log_fd, STDERR_FILENO) >= 0)
                        execvp(command.items[0], command.items);
                dprintf(log_fd, "%m");
                _exit(EXIT_NOT_STARTED);
        }
        if (pid < 0 || waitpid(pid, &status, 0) < 0)
                return error_set(error, -errno, "Cannot run rclone: %m");
        if (status != 0)
                return explain(config, words[0], status, log_fd, error);

        int r = output ? file_read(AT_FDCWD, PATH_FORMAT("/proc/self/fd/%d", output_fd), OUTPUT_MAX_BYTES, output)
                       : 0;
        return r < 0 ? error_set(error, r, "Cannot read the output of rclone: %m") : 0;
}
