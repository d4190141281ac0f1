#include "flame/flame.h"

#define TOTAL_MAX (UINT64_C(1) << 53)

int flame_init(struct flame *flame)
{
        int r = flame_frame(flame, "all", "", FLAME_GROUP);

        return r < 0 ? r : array_append(&flame->nodes, (struct flame_node){ 0 });
}

void flame_done(struct flame *flame)
{
        ARRAY_FOREACH(frame, &flame->frames) {
                free(frame->name);
                free(frame->binary);
        }
        array_done(&flame->frames);
        array_done(&flame->nodes);
        array_done(&flame->cells);
        array_done(&flame->merged);
        array_done(&flame->edges_ns);
        timeline_done(&flame->timeline);
        vital_rows_done(&flame->vitals);
        u64map_done(&flame->frame_by_hash);
        u64map_done(&flame->node_by_edge);
        strings_done(&flame->summary);
}

int flame_frame(struct flame *flame, const char *name, const char *binary, enum flame_kind kind)
{
        uint64_t key = hash_text(hash_text(kind, name), binary);

        for (uint64_t found; (found = u64map_get(&flame->frame_by_hash, key)); key++) {
                const struct flame_frame *frame = &flame->frames.items[found - 1];
                if (frame->kind == kind && streq(frame->name, name) && streq(frame->binary, binary))
                        return (int)found - 1;
        }

        struct flame_frame *frame = array_push(&flame->frames);
        if (!frame)
                return -ENOMEM;
        *frame = (struct flame_frame){ strdup(name), strdup(binary), kind };
        if (!frame->name || !frame->binary || u64map_put(&flame->frame_by_hash, key, flame->frames.count) < 0)
                return -ENOMEM;
        return (int)flame->frames.count - 1;
}

int flame_state_frame(struct flame *flame, enum profile_state state)
{
        return flame_frame(flame, profile_state_frame(state), "",
                           state == STATE_BLOCKED ? FLAME_BLOCKED : FLAME_PREEMPTED);
}

int flame_child(struct flame *flame, int parent, int frame)
{
        if (parent < 0 || frame < 0)
                return MIN(parent, frame);

        uint64_t edge = (uint64_t)parent << 32 | (uint64_t)frame, node = u64map_get(&flame->node_by_edge, edge);
        if (node > 0)
                return (int)node;

        node = flame->nodes.count;
        if (node >= FLAME_NODES_MAX)
                return -E2BIG;
        int r = array_append(&flame->nodes,
                             (struct flame_node){ .parent = (uint32_t)parent, .frame = (uint32_t)frame });
        if (r >= 0)
                r = u64map_put(&flame->node_by_edge, edge, node);
        return r < 0 ? r : (int)node;
}

int flame_add(struct flame *flame, int node, enum side side, uint32_t slice, uint64_t weight)
{
        if (node < 0)
                return node;
        if (weight > TOTAL_MAX - flame->total[side])
                return -EOVERFLOW;

        flame->total[side] += weight;
        flame->nodes.items[node].self[side] += weight;
        if (side == SIDE_BASELINE)
                return 0;
        return array_append(&flame->cells, (struct flame_cell){ (uint32_t)node, slice, weight });
}
