#include "client/store.h"
#include "client/client.h"
#include "client/service.h"

#include <perfrec/log.h>

int client_find_store(const struct cli *cli, char **ret, struct error *error)
{
        _cleanup_json_ json_object *reply = NULL;

        bool is_at_rest = !cli->store_path && !cli->socket_path && default_store_is_at_rest();

        if (is_at_rest)
                log_info("perfrecd.service is stopped; reading " DEFAULT_STORE_PATH
                         ". --store names another folder.");
        int r = cli->store_path || is_at_rest ? 0 : client_call(cli, "GetStore", NULL, &reply, error);
        /* The default store has nothing to do with a daemon that was named. */
        if (r < 0 && cli->socket_path)
                return error_prefix(error, r, "Cannot ask for the folder of recordings, which --store would name");
        *ret = reply ? json_get_path(reply, "path") : strdup(cli->store_path ?: DEFAULT_STORE_PATH);
        return *ret ? 0 : error_no_memory(error);
}

/* 1 if the system's daemon has flushed this store, and 0 if it does not write it. */
static int flush_service(const char *store, struct error *error)
{
        const struct cli service = { .socket_path = DEFAULT_SOCKET_PATH };
        _cleanup_json_ json_object *reply = NULL;

        if (folder_is_same(store, DEFAULT_STORE_PATH) ? default_store_is_at_rest()
                                                      : !store_holds_file(store, STORE_OPEN))
                return 0;
        int r = client_call(&service, "GetStore", NULL, &reply, error);
        if (r < 0)
                return r;

        _cleanup_free_ char *served = json_get_path(reply, "path");
        if (!served)
                return error_no_memory(error);
        return folder_is_same(store, served) ? client_call(&service, "Flush", NULL, NULL, error) ?: 1 : 0;
}

bool client_flush(const struct cli *cli, const char *store)
{
        struct error error;

        int r = cli->socket_path || (cli->store_path ? store_has_socket(store) : !default_store_is_at_rest())
                        ? client_call(cli, "Flush", NULL, NULL, &error) ?: 1
                        : flush_service(store, &error);
        if (r < 0 && r != -ENOTCONN)
                log_warning(0, "The last moments may be missing. %s", error.text);
        return r > 0;
}
