#include "requests.h"

static void list_append(struct request_list *list, struct request *request)
{
        TAILQ_INSERT_TAIL(&list->head, request, link);
        list->count++;
}

static struct request *list_remove(struct request_list *list, struct request *request)
{
        TAILQ_REMOVE(&list->head, request, link);
        list->count--;
        return request;
}

static struct request *list_pop(struct request_list *list)
{
        return list->count > 0 ? list_remove(list, TAILQ_FIRST(&list->head)) : NULL;
}

static void list_move_all(struct request_list *to, struct request_list *from)
{
        TAILQ_CONCAT(&to->head, &from->head, link);
        to->count += from->count;
        from->count = 0;
}

static void settle(struct requests *requests, struct request *request, const struct build_id *id)
{
        binary_settle(request->binary, id);
        u64map_remove(&requests->by_binary, (uintptr_t)request->binary);
        binary_unref(request->binary);
        free(request);
}

void requests_init(struct requests *requests)
{
        *requests = (struct requests){ 0 };
        TAILQ_INIT(&requests->urgent.head);
        TAILQ_INIT(&requests->scanned.head);
        TAILQ_INIT(&requests->parked.head);
        TAILQ_INIT(&requests->running.head);
}

void requests_done(struct requests *requests)
{
        U64MAP_FOREACH(slot, &requests->by_binary) {
                struct request *request = u64map_pointer(slot->value);
                binary_settle(request->binary, NULL);
                binary_unref(request->binary);
        }
        u64map_done_free(&requests->by_binary);
}

/* One file that is mapped over and over must leave room for the others. */
static bool is_flood(const struct request_list *list, const struct binary *binary)
{
        const struct request *last = TAILQ_LAST(&list->head, request_head);

        return list->count >= REQUESTS_URGENT_MAX / 2 && last->binary->device == binary->device &&
               last->binary->inode == binary->inode;
}

static struct request *enqueue(struct requests *requests, struct binary *binary, bool urgent)
{
        struct request_list *list = urgent ? &requests->urgent : &requests->scanned;
        if (list->count >= (urgent ? REQUESTS_URGENT_MAX : REQUESTS_SCANNED_MAX) ||
            requests->by_binary.count >= REQUESTS_MAX || (urgent && is_flood(list, binary)))
                return NULL;

        struct request *request = calloc(1, sizeof(*request));
        if (!request || u64map_put_pointer(&requests->by_binary, (uintptr_t)binary, request) < 0) {
                free(request);
                return NULL;
        }
        request->binary = binary_ref(binary);
        list_append(list, request);
        return request;
}

void requests_add(struct requests *requests, struct binary *binary, const struct sighting *sighting)
{
        if (binary_state(binary) != BINARY_PENDING)
                return;

        struct request *request = u64map_get_pointer(&requests->by_binary, (uintptr_t)binary);
        if (!request)
                request = enqueue(requests, binary, !sighting->scanned);

        if (!request)
                binary_settle(binary, NULL);
        else if (request->n_sightings < REQUEST_SIGHTINGS_MAX)
                request->sightings[request->n_sightings++] = *sighting;
}

uint64_t requests_next_start_ns(const struct requests *requests)
{
        if (requests->urgent.count + requests->scanned.count == 0)
                return TIME_NEVER;

        const struct request *newest = TAILQ_LAST(&requests->running.head, request_head);
        return newest ? newest->started_ns + REQUEST_SLOW_NS : 0;
}

/* The slow request that this one should wait for, if any. */
static struct request *find_obstacle(const struct requests *requests, const struct request *request)
{
        struct request *slow;
        unsigned n_on_device = 0;

        TAILQ_FOREACH(slow, &requests->running.head, link)
        if (slow->binary->device == request->binary->device &&
            (slow->binary->inode == request->binary->inode || slow->sightings[0].pid == request->sightings[0].pid ||
             ++n_on_device >= REQUESTS_RUNNING_PER_DEVICE_MAX))
                return slow;
        return NULL;
}

struct request *requests_start(struct requests *requests, uint64_t now_ns)
{
        while (requests_next_start_ns(requests) <= now_ns) {
                struct request *request =
                        list_pop(requests->urgent.count > 0 ? &requests->urgent : &requests->scanned);

                struct request *obstacle = find_obstacle(requests, request);
                if (!obstacle) {
                        request->started_ns = now_ns;
                        list_append(&requests->running, request);
                        return request;
                }

                obstacle->holds_up_others = true;
                if (requests->parked.count < REQUESTS_PARKED_MAX)
                        list_append(&requests->parked, request);
                else
                        settle(requests, request, NULL);
        }
        return NULL;
}

void requests_finish(struct requests *requests, struct request *request, const struct build_id *id)
{
        if (request->holds_up_others)
                list_move_all(&requests->scanned, &requests->parked);
        settle(requests, list_remove(&requests->running, request), id);
}
