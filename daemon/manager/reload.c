#include "config/check.h"
#include "config/options.h"
#include "manager/manager.h"

static int read_config(const struct manager *manager, struct config *ret, struct error *error)
{
        /* A copy, since parsing reorders the words. */
        _cleanup_(strings_done) struct strings words = { 0 }, unchecked = { 0 };
        if (strings_extend(&words, &manager->host.command_line) < 0)
                return error_no_memory(error);

        int r = options_parse((int)words.count, words.items, ret, error);
        if (r >= 0 && !streq(ret->store_path, manager->config->store_path))
                return error_set(error, -EINVAL, "a change of the output folder needs a restart");
        if (r >= 0 && !streq(ret->socket_path ?: "", manager->config->socket_path ?: ""))
                return error_set(error, -EINVAL, "a change of the socket needs a restart");
        return r < 0 ? r : config_check(ret, &unchecked, error);
}

static int apply_new_config(struct manager *manager, struct error *error)
{
        _cleanup_(config_done) struct config config = { 0 };

        int r = read_config(manager, &config, error);
        if (r >= 0)
                r = recordings_prepare(&manager->recordings, &config, error);
        if (r < 0)
                return error_prefix(error, r, "Not reloading, and recording goes on as it was");

        config_done(&manager->reloaded);
        manager->reloaded = TAKE_STRUCT(config);
        manager->config = &manager->reloaded;
        r = recordings_commit(&manager->recordings, manager->config, manager->end_ns, error);
        if (r >= 0)
                r = triggers_configure(&manager->triggers, manager->config, error);
        return r < 0 ? error_prefix(error, r, "Reloaded only in part") : 0;
}

int manager_reload(struct manager *manager, struct error *error)
{
        service_say_reloading();
        int r = apply_new_config(manager, error);
        if (r < 0)
                log_event(LOG_ERR, "reload-failed", "%s", error->text);
        else
                log_event(LOG_INFO, "reloaded", "Reloaded the configuration.");
        service_say_ready(&manager->service, &manager->recordings);
        return r;
}
