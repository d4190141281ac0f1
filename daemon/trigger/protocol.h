/* What perfrecd and perfrecd-spikes say to each other. After its greeting the helper gets a request. It can open
 * nothing, so it then asks for each file, and is sent a byte with or without a descriptor. */
#pragma once

#include <perfrec/inputs.h>
#include <perfrec/symbol-store.h>

#define SPIKES_PROTOCOL_VERSION 2U
#define SPIKES_TEXT_BYTES 1024U

struct spikes_request {
        struct time_span window; /* on the sample clock; what comes before the incident shows the usual level */
        uint64_t incident_since_wall_ns, fired_wall_ns;
        char cgroup[PATH_MAX]; /* the one that the trigger watches, as a selection has it */
        uint64_t kinds;        /* a bit for each enum symptom_kind that it watches */
};

enum spikes_reply_kind {
        SPIKES_WANTS_INPUT, /* the next of the recording's files */
        SPIKES_WANTS_SYMBOLS,
        SPIKES_DONE,
};

struct spikes_reply {
        uint32_t version;
        int32_t status;
        uint32_t kind;
        uint32_t file; /* an enum symbol_file */
        struct build_id id;
        char text[SPIKES_TEXT_BYTES]; /* a sentence on what grew, or the cause of a failure */
};
