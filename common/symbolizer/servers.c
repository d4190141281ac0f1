#include "servers.h"

#include <elfutils/debuginfod.h>
#include <perfrec/buffer.h>
#include <perfrec/clock.h>
#include <perfrec/log.h>
#include <perfrec/symbol-store.h>

/* Servers that have timed out would make each binary wait as long. */
#define PAUSE_NS (10 * NS_PER_MINUTE)

struct servers {
        debuginfod_client *client;
        uint64_t paused_until_ns;
        bool were_asked, have_failed;
};

int servers_new(struct servers **ret)
{
        const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR) ?: "";
        _cleanup_free_ struct servers *servers = NULL;

        if (urls[strspn(urls, " ")] &&
            (!(servers = calloc(1, sizeof(*servers))) || !(servers->client = debuginfod_begin())))
                return -ENOMEM;
        *ret = TAKE_PTR(servers);
        return 0;
}

void servers_free(struct servers *servers)
{
        if (servers)
                debuginfod_end(servers->client);
        free(servers);
}

/* A URL may hold a password, and this line may end in a log. */
static void say_who_is_asked(void)
{
        _cleanup_free_ char *urls = strdup(getenv(DEBUGINFOD_URLS_ENV_VAR) ?: "");
        _cleanup_(buffer_done) struct buffer text = { 0 };

        for (char *rest = urls, *url; rest && (url = strtok_r(NULL, " ", &rest));) {
                const char *host = strstr(url, "://") ? strstr(url, "://") + strlen("://") : url;
                const char *at = memrchr(host, '@', strcspn(host, "/"));

                buffer_append(&text, " ", 1);
                buffer_append(&text, url, (size_t)(host - url));
                host = at ? at + 1 : host;
                buffer_append(&text, host, strlen(host));
        }
        log_info("Asking debuginfod for symbols:%.*s (--no-debuginfod turns this off)", (int)text.size,
                 text.size > 0 ? (const char *)text.data : "");
}

int servers_fetch(struct servers *servers, const struct build_id *id, enum served_file file)
{
        if (!servers || clock_now_ns() < servers->paused_until_ns)
                return -ENOENT;
        if (!servers->were_asked)
                say_who_is_asked();
        servers->were_asked = true;

        int fd = (file == SERVED_BINARY ? debuginfod_find_executable
                                        : debuginfod_find_debuginfo)(servers->client, id->bytes, id->size, NULL);
        if (fd >= 0 || fd == -ENOENT)
                return fd;

        if (fd == -ETIME)
                servers->paused_until_ns = clock_now_ns() + PAUSE_NS;
        if (!servers->have_failed)
                log_warning(fd, "A request to debuginfod has failed, so names or lines may be missing: %s",
                            fd == -ETIME ? "no answer in time" : strerror(-fd));
        servers->have_failed = true;
        return fd;
}

int servers_list_cached(struct strings *paths, const struct build_id *id, enum served_file file)
{
        const char *chosen = getenv(DEBUGINFOD_CACHE_PATH_ENV_VAR), *home = getenv("HOME"),
                   *caches = getenv("XDG_CACHE_HOME");
        const char *text = BUILD_ID_TEXT(id), *name = file == SERVED_BINARY ? "executable" : "debuginfo";

        if (chosen)
                return strings_addf(paths, "%s/%s/%s", chosen, text, name);

        int r = home ? strings_addf(paths, "%s/.debuginfod_client_cache/%s/%s", home, text, name) : 0;
        if (r < 0 || !(caches || home))
                return r;
        return strings_addf(paths, "%s%s/debuginfod_client/%s/%s", caches ?: home, caches ? "" : "/.cache", text,
                            name);
}
