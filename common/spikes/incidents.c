/* Makes one spike of the symptoms that came together:
 *
 * - counters.c and levels.c find what stands out in each vital series;
 * - the finding that is likeliest to be a cause takes those that it explains, and so on;
 * - cpu-user.c says who used the CPU meanwhile. */
#include "symptoms.h"

/* Each finding is compared with each other, so only the largest of a kind are kept. */
#define FINDINGS_OF_KIND_MAX 2000U
/* Cgroups and processes are looked at only every few seconds. */
#define SLACK_NS (6 * NS_PER_S)
/* Memory may be short for a while before anyone suffers. */
#define GROWTH_SLACK_NS NS_PER_MINUTE
/* Pressure that lasts longer is more than the run-up to a kill. */
#define BEFORE_KILL_MAX_S 600

#define KIND(name) (1U << SYMPTOM_##name)
#define SHORTAGE (KIND(SWAPPING) | KIND(MEMORY_GROWTH) | KIND(AVAILABLE_MEMORY))

static const unsigned companions[SYMPTOM_KINDS] = {
        [SYMPTOM_OOM_KILL] = KIND(OOM_KILL) | KIND(MEMORY_PRESSURE) | KIND(IO_PRESSURE) | SHORTAGE,
        [SYMPTOM_THROTTLING] = KIND(CPU_PRESSURE),
        [SYMPTOM_STEAL] = KIND(CPU_PRESSURE),
        [SYMPTOM_MEMORY_PRESSURE] = KIND(MEMORY_PRESSURE) | KIND(IO_PRESSURE) | SHORTAGE,
        [SYMPTOM_SWAPPING] = KIND(IO_PRESSURE) | SHORTAGE,
        [SYMPTOM_MEMORY_GROWTH] = KIND(MEMORY_GROWTH) | KIND(AVAILABLE_MEMORY),
        [SYMPTOM_AVAILABLE_MEMORY] = KIND(MEMORY_GROWTH),
        [SYMPTOM_IO_PRESSURE] = KIND(IO_PRESSURE),
        [SYMPTOM_CPU_PRESSURE] = KIND(CPU_PRESSURE),
};

static bool is_of_level(const struct symptom *symptom)
{
        return symptom->kind == SYMPTOM_MEMORY_GROWTH || symptom->kind == SYMPTOM_AVAILABLE_MEMORY;
}

static double weight_of(const struct symptom *symptom)
{
        return symptom_weight(symptom->kind, is_of_level(symptom) ? fabs(symptom->value - symptom->before)
                                             : symptom->kind == SYMPTOM_OOM_KILL
                                                     ? symptom->value
                                                     : symptom->value * length_s(symptom->span));
}

static unsigned depth_of(const char *cgroup)
{
        unsigned depth = 0;

        for (; *cgroup; cgroup++)
                depth += *cgroup == '/';
        return depth;
}

/* The machine's pressure leads that of the units, which did not cause it. A unit leads a slice that has little
 * more. */
static double precedence_of(const struct symptom *symptom)
{
        if (symptom_is_pressure(symptom->kind))
                return weight_of(symptom) *
                       (subject_is_machine(&symptom->subject) ? 1e9 : 1 + 0.1 * depth_of(symptom->subject.cgroup));
        if (symptom->kind == SYMPTOM_OOM_KILL)
                return (double)strlen(symptom->subject.cgroup);
        return weight_of(symptom) * subject_bonus(&symptom->subject);
}

static int compare_symptoms(const void *left, const void *right)
{
        const struct symptom *a = left, *b = right;
        double x = precedence_of(a), y = precedence_of(b);
        int order = (int)a->kind - (int)b->kind ?: (x < y) - (x > y);

        return order ?: (a->span.since_ns > b->span.since_ns) - (a->span.since_ns < b->span.since_ns);
}

static int compare_findings(const void *left, const void *right)
{
        const struct finding *a = left, *b = right;

        return a->is_minor - b->is_minor ?: compare_symptoms(&a->symptom, &b->symptom);
}

static void add_details(const struct timeline *timeline, struct symptom *symptom)
{
        const struct vitals *vitals = &timeline->vitals;
        const char *host = symptom->subject.host, *cgroup = symptom->subject.cgroup;
        uint64_t since_ns = symptom->span.since_ns - timeline->start_ns,
                 until_ns = symptom->span.until_ns - timeline->start_ns;

        if (symptom->kind == SYMPTOM_THROTTLING) {
                symptom->n_periods =
                        vital_series_growth(vitals_find(vitals, host, cgroup, VITAL_PERIODS), since_ns, until_ns);
                symptom->n_throttled = vital_series_growth(
                        vitals_find(vitals, host, cgroup, VITAL_THROTTLED_PERIODS), since_ns, until_ns);
        } else if (*cgroup && symptom->subject.pid == 0 &&
                   (symptom->kind == SYMPTOM_OOM_KILL || symptom->kind == SYMPTOM_MEMORY_GROWTH)) {
                const struct vital_series *limit = vitals_find(vitals, host, cgroup, VITAL_MEMORY_LIMIT);

                symptom->limit_bytes = vital_series_level(limit, until_ns) ?: vital_series_level(limit, since_ns);
        }
}

static int find_symptoms(const struct timeline *timeline, struct findings *findings)
{
        size_t counts[SYMPTOM_KINDS] = { 0 }, n_kept = 0;

        ARRAY_FOREACH(series, &timeline->vitals)
                if (symptom_kind_of(series->vital) < SYMPTOM_KINDS &&
                    (vital_is_level(series->vital) ? level_search : counter_search)(timeline, series, findings) < 0)
                        return -ENOMEM;
        array_sort(findings, compare_findings);
        ARRAY_FOREACH(finding, findings)
                if (counts[finding->symptom.kind]++ < FINDINGS_OF_KIND_MAX) {
                        add_details(timeline, &finding->symptom);
                        findings->items[n_kept++] = *finding;
                }
        findings->count = n_kept;
        return 0;
}

static struct time_span widened(struct time_span span, uint64_t by_ns)
{
        return (struct time_span){ saturating_sub(span.since_ns, by_ns), span.until_ns + by_ns };
}

/* Whether so much of each lies in the other. What lasts all night must not swallow a burst. */
static bool coincide(struct time_span a, struct time_span b, double share)
{
        return overlap_s(widened(a, SLACK_NS), b) >= share * length_s(b) &&
               overlap_s(widened(b, SLACK_NS), a) >= share * length_s(a);
}

static bool comes_with(const struct symptom *first, const struct finding *finding)
{
        const struct symptom *other = &finding->symptom;
        struct time_span near = widened(first->span, SLACK_NS);

        if (first->kind == SYMPTOM_OOM_KILL && overlap_s(near, finding->ending) > 0)
                return true;
        if (is_of_level(first))
                return overlap_s(near, other->span) > 0;
        if (is_of_level(other))
                return overlap_s(widened(first->span, GROWTH_SLACK_NS), other->span) > 0 &&
                       other->span.since_ns <= first->span.until_ns;
        if (first->kind == SYMPTOM_OOM_KILL)
                return overlap_s(near, other->span) > 0 &&
                       (other->kind == first->kind ||
                        length_s(other->span) < length_s(first->span) + BEFORE_KILL_MAX_S);
        /* Pressure that outlasts the throttling has another cause too. */
        if (first->kind == SYMPTOM_THROTTLING)
                return overlap_s(near, other->span) >= 0.75 * length_s(other->span);
        return coincide(first->span, other->span, 0.25);
}

/* A bystander must not be named, and a little throttling must not hide a noisy neighbour. */
static bool is_in_proportion(const struct symptom *first, const struct finding *finding)
{
        const struct symptom *other = &finding->symptom;

        if (first->kind == SYMPTOM_THROTTLING)
                return other->value <= 2 * first->value;
        if (is_of_level(first) && (first->kind != other->kind || finding->is_minor))
                return weight_of(other) <= 4 * weight_of(first) && weight_of(other) >= weight_of(first) / 4;
        if (!finding->is_minor)
                return true;
        if (first->kind == SYMPTOM_OOM_KILL && symptom_is_growth(other))
                return overlap_s(widened(first->span, SLACK_NS), finding->ending) > 0 ||
                       (first->limit_bytes > 0 && other->value - other->before > (double)first->limit_bytes / 4);
        return weight_of(other) >= symptom_weight(other->kind, symptom_floor(other->kind));
}

static bool explains(const struct symptom *first, const struct finding *finding)
{
        const struct symptom *other = &finding->symptom;
        struct subject a = first->subject, b = other->subject;

        if (!(companions[first->kind] & 1U << other->kind) || !comes_with(first, finding) ||
            !streq(a.host, b.host) || !is_in_proportion(first, finding))
                return false;
        /* Two jumps of one process are two spikes. */
        if (symptom_is_growth(first) && subject_holds(&a, &b) && subject_holds(&b, &a))
                return false;
        /* A unit with a limit is killed for what it took, and any other for what anyone took. */
        if (first->kind == SYMPTOM_OOM_KILL && first->limit_bytes == 0 && symptom_is_growth(other) &&
            !finding->is_minor)
                return true;
        /* Units share the CPUs and disks. */
        if (first->kind == other->kind &&
            (first->kind == SYMPTOM_CPU_PRESSURE || first->kind == SYMPTOM_IO_PRESSURE) &&
            coincide(first->span, other->span, 0.75))
                return true;
        a.pid = b.pid = 0;
        if (first->kind == SYMPTOM_OOM_KILL && first->limit_bytes > 0 && is_of_level(other))
                return subject_holds(&a, &b);
        return subject_holds(&a, &b) || subject_holds(&b, &a);
}

/* Swapping in and out, or the rounds of a unit that is killed again and again. */
static void merge(struct symptom *known, const struct symptom *other)
{
        struct time_span span = { MIN(known->span.since_ns, other->span.since_ns),
                                  MAX(known->span.until_ns, other->span.until_ns) };

        if (is_of_level(known)) {
                bool is_growth = symptom_is_growth(known);

                /* A start says less than the growth after it. */
                known->before = (is_growth && known->before > 0 && other->before > 0 ? fmin : fmax)(known->before,
                                                                                                    other->before);
                known->value = (is_growth ? fmax : fmin)(known->value, other->value);
        } else if (known->kind == SYMPTOM_SWAPPING) {
                known->value = (known->value * length_s(known->span) + other->value * length_s(other->span)) /
                               length_s(span);
        } else {
                return;
        }
        known->span = span;
}

static int add_symptom(struct spike *spike, const struct symptom *symptom)
{
        ARRAY_FOREACH(known, &spike->symptoms) {
                if (known->kind != symptom->kind || !subject_holds(&symptom->subject, &known->subject))
                        continue;
                if (subject_holds(&known->subject, &symptom->subject)) {
                        merge(known, symptom);
                        return 0;
                }
                /* The machine counts the kills of its units too, and knows their time better. */
                if (known->kind == SYMPTOM_OOM_KILL && subject_is_machine(&symptom->subject) &&
                    known->value >= symptom->value) {
                        known->span = known->value > symptom->value ? known->span : symptom->span;
                        return 0;
                }
        }
        return array_append(&spike->symptoms, *symptom);
}

/* A slice only repeats its units, unless it has the limit. */
static void drop_slices(struct spike *spike)
{
        struct symptom *symptoms = spike->symptoms.items;

        for (size_t i = spike->symptoms.count; i-- > 1;) {
                const struct symptom *outer = &symptoms[i];
                bool repeats = false;

                if (!*outer->subject.cgroup || outer->limit_bytes > 0 || outer->kind == SYMPTOM_OOM_KILL)
                        continue;
                ARRAY_FOREACH(inner, &spike->symptoms)
                        repeats |= inner->kind == outer->kind && inner->subject.cgroup != outer->subject.cgroup &&
                                   subject_holds(&outer->subject, &inner->subject);
                if (repeats)
                        symptoms[i] = symptoms[--spike->symptoms.count];
        }
}

static void place(const struct timeline *timeline, struct spike *spike)
{
        const struct symptom *first = spike->symptoms.items;
        const struct time_spans *recorded = recorded_by(timeline, first->subject.host);
        uint64_t end_ns = recorded->count > 0 ? recorded->items[recorded->count - 1].until_ns : TIME_NEVER;

        spike->span = first->span;
        spike->is_step =
                first->kind != SYMPTOM_OOM_KILL && !first->has_ended &&
                spike->span.until_ns + (subject_is_machine(&first->subject) ? 2 * NS_PER_S : SLACK_NS) >= end_ns;
        spike->usual = usual_before(timeline, first->subject.host, first->span.since_ns);
}

/* Then a kill was at some cgroup's limit, though we may not know whose. */
static bool had_memory_to_spare(const struct timeline *timeline, const struct symptom *kill)
{
        const char *host = kill->subject.host;
        const struct vital_series *available = vitals_find(&timeline->vitals, host, "", VITAL_MEMORY_AVAILABLE);
        struct time_span near = widened(kill->span, SLACK_NS);
        uint64_t since_ns = saturating_sub(near.since_ns, timeline->start_ns);
        uint64_t until_ns = near.until_ns - timeline->start_ns, least_bytes = UINT64_MAX;
        uint64_t total_bytes =
                vital_series_level(vitals_find(&timeline->vitals, host, "", VITAL_MEMORY_LIMIT), since_ns);

        for (uint64_t time_ns = since_ns; time_ns <= until_ns;
             time_ns += MAX(NS_PER_S, (until_ns - since_ns) / 1000))
                least_bytes = MIN(least_bytes, vital_series_level(available, time_ns));
        return total_bytes > 0 && least_bytes > total_bytes / 4;
}

static bool is_bystander(const struct symptom *kill, const struct finding *finding)
{
        const struct symptom *other = &finding->symptom;

        if (!symptom_is_growth(other))
                return finding->is_minor;
        return other->subject.cgroup != kill->subject.cgroup &&
               overlap_s(widened(kill->span, SLACK_NS), finding->ending) == 0;
}

static int gather(const struct timeline *timeline, struct findings *findings, const struct finding *first,
                  struct spike *spike)
{
        bool has_unknown_limit = first->symptom.kind == SYMPTOM_OOM_KILL && first->symptom.limit_bytes == 0 &&
                                 had_memory_to_spare(timeline, &first->symptom);
        int r = array_append(&spike->symptoms, first->symptom);

        ARRAY_FOREACH(finding, findings)
                if (r >= 0 && !finding->is_taken && explains(&first->symptom, finding) &&
                    !(has_unknown_limit && is_bystander(&first->symptom, finding))) {
                        finding->is_taken = true;
                        r = add_symptom(spike, &finding->symptom);
                }
        if (r < 0)
                return r;
        drop_slices(spike);
        qsort(spike->symptoms.items + 1, spike->symptoms.count - 1, sizeof(struct symptom), compare_symptoms);
        place(timeline, spike);
        return spike_add_cpu_user(timeline, spike);
}

/* Hands the symptoms to the spike of CPU use, if who grew has one at that time. A kill keeps its own time. */
static bool join_cpu(const struct timeline *timeline, struct spike *spike, struct spike *cpu)
{
        const struct symptom *first = spike->symptoms.items, *last = first + spike->symptoms.count - 1;
        const struct symptom *grower = symptom_is_growth(first) ? first : last;
        const struct profile_task *task = &timeline->tasks.items[cpu->task];

        if (first->kind == SYMPTOM_OOM_KILL || cpu->symptoms.count > 0 || !symptom_is_growth(grower) ||
            !coincide(spike->span, cpu->span, 0.75) ||
            !subject_holds(&grower->subject,
                           &(struct subject){ task->host, task->cgroup, task->process, task->pid }))
                return false;
        spike->symptoms.count -= last->kind == SYMPTOM_CPU_USE;
        cpu->symptoms = TAKE_STRUCT(spike->symptoms);
        return true;
}

struct ranked {
        struct spike spike;
        unsigned tier;
        double weight;
        size_t index;
};

static int compare_ranked(const void *left, const void *right)
{
        const struct ranked *a = left, *b = right;

        return (int)a->tier - (int)b->tier ?: (a->weight < b->weight) - (a->weight > b->weight) ?: (a->index > b->index) - (a->index < b->index);
}

/* A hundred spikes of one kind, or the kills of one unit, must not hide the others. */
static int rank(struct spikes *spikes)
{
        _cleanup_free_ struct ranked *list = calloc(spikes->count + 1, sizeof(*list));
        _cleanup_(u64map_done) struct u64map seen = { 0 };

        if (!list)
                return -ENOMEM;
        for (size_t i = 0; i < spikes->count; i++) {
                list[i] = (struct ranked){ spikes->items[i], 2,
                                           (double)spikes->items[i].excess_ns / (double)NS_PER_S, i };
                ARRAY_FOREACH(symptom, &spikes->items[i].symptoms)
                        list[i].weight =
                                fmax(list[i].weight, symptom->kind == SYMPTOM_CPU_USE ? 0 : weight_of(symptom));
        }
        qsort(list, spikes->count, sizeof(*list), compare_ranked);
        for (struct ranked *entry = list; entry < list + spikes->count; entry++) {
                const struct symptom *first = entry->spike.symptoms.items;
                bool is_kill = spike_is_kill(&entry->spike);
                uint64_t key =
                        is_kill ? hash_bytes((uintptr_t)first->subject.host, &first->subject.cgroup, sizeof(char *))
                        : first ? first->kind
                                : SYMPTOM_CPU_USE;

                if (u64map_get(&seen, key) == 0)
                        entry->tier = !is_kill;
                if (u64map_put(&seen, key, 1) < 0)
                        return -ENOMEM;
        }
        qsort(list, spikes->count, sizeof(*list), compare_ranked);
        for (size_t i = 0; i < spikes->count; i++)
                spikes->items[i] = list[i].spike;
        return 0;
}

/* A cgroup grows with the programs that start in it, and with what another spike has named. */
static bool is_nothing_new(const struct findings *findings, const struct symptom *symptom)
{
        double of_processes = 0, of_cgroups = 0;

        if (!symptom_is_growth(symptom) || symptom->subject.pid > 0)
                return false;
        ARRAY_FOREACH(finding, findings) {
                const struct symptom *other = &finding->symptom;
                double share = overlap_s(widened(symptom->span, SLACK_NS), other->span) / length_s(other->span);

                if (share > 0 && symptom_is_growth(other) && (other->before == 0 || finding->is_taken) &&
                    subject_holds(&symptom->subject, &other->subject) &&
                    !subject_holds(&other->subject, &symptom->subject))
                        *(other->subject.pid > 0 ? &of_processes : &of_cgroups) +=
                                share * (other->value - other->before);
        }
        return !change_is_notable(symptom->kind, symptom->before, symptom->value - fmax(of_processes, of_cgroups));
}

static void findings_done(struct findings *findings)
{
        array_done(findings);
}

int spikes_add_vitals(const struct timeline *timeline, struct spikes *spikes)
{
        _cleanup_(findings_done) struct findings findings = { 0 };
        size_t n_of_cpu = spikes->count;

        if (find_symptoms(timeline, &findings) < 0)
                return -ENOMEM;
        ARRAY_FOREACH(finding, &findings) {
                if (finding->is_taken || finding->is_minor || is_nothing_new(&findings, &finding->symptom))
                        continue;
                finding->is_taken = true;

                struct spike *spike = array_push(spikes);
                if (!spike)
                        return -ENOMEM;
                if (gather(timeline, &findings, finding, spike) < 0) {
                        array_done(&spike->symptoms);
                        spikes->count--;
                        return -ENOMEM;
                }
                for (size_t i = 0; i < n_of_cpu && spike->symptoms.count > 0; i++)
                        spikes->count -= join_cpu(timeline, spike, &spikes->items[i]);
        }
        return rank(spikes);
}
