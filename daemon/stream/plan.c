#include "stream/plan.h"
#include "vitals/filter.h"

struct plan *plan_new(struct description *description)
{
        struct plan *plan = malloc(sizeof(*plan));
        if (plan)
                *plan = (struct plan){
                        .description = description_ref(description),
                        .rotate_ns = TIME_NEVER,
                        .rotate_bytes = UINT64_MAX,
                        .end_ns = TIME_NEVER,
                };
        return plan;
}

void plan_free(struct plan *plan)
{
        if (!plan)
                return;
        vital_filter_free(plan->vital_filter);
        description_unref(plan->description);
        sleeper_scope_unref(plan->off_cpu.scope);
        array_done(&plan->events);
        u64map_done(&plan->routes);
        u64map_done(&plan->members);
        free(plan);
}

uint64_t plan_next_cut_ns(const struct plan *plan, uint64_t start_ns)
{
        uint64_t cut_ns = saturating_add(start_ns, plan->rotate_ns);
        return cut_ns < plan->end_ns ? cut_ns : TIME_NEVER;
}
