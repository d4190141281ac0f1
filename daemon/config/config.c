#include "config/config.h"
#include "config/trigger-config.h"

void config_done(struct config *config)
{
        ARRAY_FOREACH(recording, &config->recordings)
                recording_config_done(recording);
        array_done(&config->recordings);
        ARRAY_FOREACH(trigger, &config->triggers)
                trigger_config_done(trigger);
        array_done(&config->triggers);
        free(TAKE_PTR(config->store_path));
        free(TAKE_PTR(config->socket_path));
}
