#include "ship/clickhouse-client.h"

#include <curl/curl.h>
#include <perfrec/file.h>
#include <perfrec/text.h>

#define URL_MAX_BYTES 1024U
#define TABLE_MAX_BYTES 256U
#define PASSWORD_MAX_BYTES 1024U
#define CONNECT_TIMEOUT_S 30L
#define SILENCE_TIMEOUT_S 300L

typedef struct curl_slist header_list;
DEFINE_CLEANUP(CURL *, curl_easy_cleanup)
DEFINE_CLEANUP(CURLU *, curl_url_cleanup)
DEFINE_CLEANUP(header_list *, curl_slist_free_all)

/* The start of the server's answer. */
struct reply {
        char text[4 * PASSWORD_MAX_BYTES];
        size_t n_bytes;
};

int clickhouse_check_url(const char *url, struct error *error)
{
        _cleanup_(curl_url_cleanupp) CURLU *parsed = curl_url();

        if (strpbrk(url, "@?#"))
                return error_set(error, -EINVAL,
                                 "a URL with a user, a password or parameters is refused; see clickhouse-user and "
                                 "clickhouse-password-file");
        if ((!startswith(url, "http://") && !startswith(url, "https://")) || strlen(url) > URL_MAX_BYTES ||
            curl_url_set(parsed, CURLUPART_URL, url, 0) != CURLUE_OK)
                return error_set(error, -EINVAL, "this is no URL such as http://HOST:8123 or https://HOST:8443");
        return 0;
}

int clickhouse_check_table(const char *table, struct error *error)
{
        size_t n_bytes = strspn(table, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.");

        if (table[n_bytes] || n_bytes > TABLE_MAX_BYTES)
                return error_set(error, -EINVAL, "'%s' is not DATABASE.TABLE in letters, digits and _",
                                 TEXT_ESCAPED(table));
        return 0;
}

/* At every insert, so that it can be changed. */
static int read_password(const struct ship_config *config, char password[static PASSWORD_MAX_BYTES],
                         struct error *error)
{
        char credential[PATH_MAX];
        const char *path =
                config->clickhouse_password_path ?: ship_credential_path("clickhouse-password", credential);

        int r = path ? file_read_text(AT_FDCWD, path, password, PASSWORD_MAX_BYTES) : 0;
        /* Without the path, in case the password itself was given for it. */
        if (r < 0)
                return error_set(error, r, "Cannot read %s: %s",
                                 config->clickhouse_password_path ? "clickhouse-password-file" : path,
                                 strerror(-r));

        if (startswith(password, "\xef\xbb\xbf"))
                memmove(password, password + 3, strlen(password + 3) + 1);
        password[strcspn(password, "\r\n")] = '\0';
        return 0;
}

static size_t take_reply(char *data, size_t size, size_t count, void *context)
{
        struct reply *reply = context;
        size_t n_bytes = MIN(size * count, sizeof(reply->text) - 1 - reply->n_bytes);

        memcpy(reply->text + reply->n_bytes, data, n_bytes);
        reply->n_bytes += n_bytes;
        return n_bytes; /* less than was given ends the transfer */
}

static int explain_reply(long status, struct reply *reply, const char *password, struct error *error)
{
        if (status >= 300 && status < 400)
                return error_set(error, -EPROTO, "The server redirects (HTTP %ld); configure the final URL",
                                 status);
        if (*password && strstr(reply->text, password))
                return error_set(error, -EPROTO, "The server answered HTTP %ld, in words that hold the password",
                                 status);
        return error_set(error, -EPROTO, "The server did not confirm the rows (HTTP %ld): %.400s", status,
                         TEXT_ESCAPED(text_strip(reply->text)));
}

int clickhouse_insert(const struct ship_config *config, const struct buffer *rows, struct error *error)
{
        _cleanup_(curl_slist_free_allp) header_list *headers = curl_slist_append(NULL, "Content-Encoding: gzip");
        _cleanup_(curl_easy_cleanupp) CURL *curl = curl_easy_init();
        char password[PASSWORD_MAX_BYTES] = "", problem[CURL_ERROR_SIZE] = "";
        struct reply reply = { 0 };
        long status = 0;

        if (!curl || !headers || !curl_slist_append(headers, "Content-Type: application/x-ndjson") ||
            !curl_slist_append(headers, "Expect:"))
                return error_no_memory(error);
        int r = read_password(config, password, error);
        if (r < 0)
                return r;

        /* Otherwise a Distributed table answers before its shards have the rows. */
        const char *url = PATH_FORMAT("%s?insert_distributed_sync=1&wait_end_of_query=1"
                                      "&query=INSERT%%20INTO%%20%s%%20FORMAT%%20JSONEachRow",
                                      config->clickhouse_url, config->clickhouse_table);
        /* The empty proxy overrides the environment's. libcurl follows no redirect unless it is told to. */
        CURLcode code = curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem)
                ?: curl_easy_setopt(curl, CURLOPT_URL, url)
                ?: curl_easy_setopt(curl, CURLOPT_PROXY, "")
                ?: curl_easy_setopt(curl, CURLOPT_USERNAME, config->clickhouse_user)
                ?: curl_easy_setopt(curl, CURLOPT_PASSWORD, password)
                ?: curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers)
                ?: curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)rows->size)
                ?: curl_easy_setopt(curl, CURLOPT_POSTFIELDS, rows->data)
                ?: curl_easy_setopt(curl, CURLOPT_MAX_SEND_SPEED_LARGE, (curl_off_t)config->bandwidth_bytes)
                ?: curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S)
                ?: curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L)
                ?: curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, SILENCE_TIMEOUT_S)
                ?: curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_reply)
                ?: curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply)
                ?: curl_easy_perform(curl);
        (void)curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);

        /* ClickHouse confirms with an empty body. A page is from some other server. */
        if (reply.n_bytes > 0 || (code == CURLE_OK && status != 200))
                return explain_reply(status, &reply, password, error);
        if (code != CURLE_OK)
                return error_set(error, -EIO, "Cannot insert at %s: %s", config->clickhouse_url,
                                 TEXT_ESCAPED(*problem ? problem : curl_easy_strerror(code)));
        return 0;
}
