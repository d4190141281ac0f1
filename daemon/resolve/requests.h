/* The resolver's requests, and the policy of which one starts when. The caller locks.
 *
 * One request runs at a time, which keeps one helper enough. When it is slow the next starts beside it, except for
 * those that would probably stall in the same place: they are parked until a slow one ends. */
#pragma once

#include "identify.h"
#include <sys/queue.h>

#define REQUEST_SLOW_NS (10 * NS_PER_MS)
#define REQUEST_SIGHTINGS_MAX 3U
#define REQUESTS_URGENT_MAX 8192U
#define REQUESTS_SCANNED_MAX 65536U
#define REQUESTS_PARKED_MAX 16384U
#define REQUESTS_MAX (REQUESTS_URGENT_MAX + REQUESTS_SCANNED_MAX + REQUESTS_PARKED_MAX)
#define REQUESTS_RUNNING_PER_DEVICE_MAX 4U

struct request {
        TAILQ_ENTRY(request) link;
        struct binary *binary;
        uint64_t started_ns;
        bool holds_up_others;
        uint32_t n_sightings; /* the later ones serve if the first process has exited */
        struct sighting sightings[REQUEST_SIGHTINGS_MAX];
};

struct request_list {
        TAILQ_HEAD(request_head, request) head;
        size_t count;
};

struct requests {
        struct request_list urgent, scanned, parked, running;
        struct u64map by_binary;
};

void requests_init(struct requests *requests);
/* Settles what is left as unidentified. Nothing may be running. */
void requests_done(struct requests *requests);

/* Joins the binary's request if it has one. Settles it as unidentified if there is no room. */
void requests_add(struct requests *requests, struct binary *binary, const struct sighting *sighting);
/* When the next request may start: TIME_NEVER if none is queued. */
uint64_t requests_next_start_ns(const struct requests *requests);
/* NULL if none may start now. */
struct request *requests_start(struct requests *requests, uint64_t now_ns);
/* Settles the binary and frees the request. */
void requests_finish(struct requests *requests, struct request *request, const struct build_id *id);
