/* Reads any bytes as a configuration. A refusal must name the file, and a recording's settings must say all of it.
 */
#include "config/draft.h"
#include "fuzz.h"

static void check_recording(const struct recording_config *config)
{
        _cleanup_(recording_config_done) struct recording_config again = { 0 };
        struct error error;

        require(config->name[0] != '.' && !strchr(config->name, '/'));
        require(config->request.freq_hz == 0 || config->request.period == 0);
        require(config->event_origins.count == config->request.specs.count);

        require(recording_config_init(&again, config->name) >= 0);
        ARRAY_FOREACH(setting, &config->settings) {
                const char *equals = strchr(*setting, '=');
                _cleanup_free_ char *name = strndup(*setting, (size_t)(equals - *setting));
                require(recording_config_set(&again, recording_key_find(name), equals + 1, &error) >= 0);
        }
        require(strings_equal(&again.labels, &config->labels));
        require(strings_equal(&again.request.specs, &config->request.specs));
        require(again.request.freq_hz == config->request.freq_hz && again.rotate_ns == config->rotate_ns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_(draft_done) struct draft draft = { 0 };
        _cleanup_(config_done) struct config config = { 0 };
        struct ini_reader reader = { .sections = draft_sections, .context = &draft };
        struct error error;

        /* The second reading is a drop-in that amends the first. */
        int r = draft_init(&draft, &error);
        for (int i = 0; r >= 0 && i < 2; i++)
                r = ini_read_bytes(&reader, "input", data, n_bytes, &error);
        require(r >= 0 || (r == -EINVAL && startswith(error.text, "input:")));

        if (r >= 0 && draft_finish(&draft, &config, &error) >= 0)
                ARRAY_FOREACH(recording, &config.recordings)
                        check_recording(recording);
        return 0;
}
