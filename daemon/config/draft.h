/* A configuration in the making: the defaults, then each file, then the flags, each above those before it. */
#pragma once

#include "config/config.h"
#include <perfrec/ini-file.h>

struct draft_recording {
        struct recording_config config;
        bool enabled;
        uint32_t rate_layer; /* the file that last set freq or count */
};

struct draft {
        struct config config; /* without recordings */
        ARRAY(struct draft_recording) recordings;
        /* These two hold only labels: [daemon]'s yield to a recording's own, and those yield to the flags'. */
        struct recording_config shared, flagged;
};

/* The kinds of section, for a reader whose context is a draft. */
extern const struct ini_section draft_sections[];

int draft_init(struct draft *draft, struct error *error);
void draft_done(struct draft *draft);

/* Amends the recording named default; a label goes to every recording. */
int draft_take_flag(struct draft *draft, const struct config_key *key, const char *value, struct error *error);
int draft_finish(struct draft *draft, struct config *ret, struct error *error);
