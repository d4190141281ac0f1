#include "top/rows.h"

#include "report/ranking.h"

struct row row_make(struct row row)
{
        const char **texts[] = { &row.name, &row.unit, &row.host, &row.binary };

        row.key = (uint64_t)row.kind << 48 | (uint64_t)row.pid << 8;
        for (size_t i = 0; i < ELEMENTSOF(texts); i++) {
                *texts[i] = *texts[i] ?: "";
                row.key = **texts[i] ? hash_text(row.key, *texts[i]) : row.key + 1;
        }
        return row;
}

int row_keep(struct kept_row *target, const struct row *row)
{
        _cleanup_(strings_done) struct strings owned = { 0 };
        struct row copy = *row;
        const char **texts[] = { &copy.name, &copy.unit, &copy.host, &copy.binary };

        for (size_t i = 0; i < ELEMENTSOF(texts); i++) {
                if (strings_add(&owned, *texts[i]) < 0)
                        return -ENOMEM;
                *texts[i] = owned.items[i];
        }
        strings_done(&target->texts);
        *target = (struct kept_row){ copy, TAKE_STRUCT(owned) };
        return 0;
}

bool scope_has_task(const struct row *scope, const struct profile_task *task)
{
        char unit[PATH_MAX];

        if (scope->kind == ROW_PROCESS &&
            (task->pid != scope->pid || !streq(task->process, scope->name) || !streq(task->host, scope->host)))
                return false;
        return scope->kind == ROW_ALL || streq(group_of_task(GROUP_UNIT, task, unit), scope->unit);
}

bool *scope_mark_tasks(const struct row *scope, const struct profile_task *tasks, size_t count)
{
        bool *marks = calloc(count + 1, sizeof(*marks));

        for (size_t i = 0; marks && i < count; i++)
                marks[i] = scope_has_task(scope, &tasks[i]);
        return marks;
}

int top_rows_add(struct top_rows *rows, struct row row)
{
        uint64_t number = u64map_get(&rows->numbers, row.key);

        if (number == 0)
                return array_append(rows, row) ?: u64map_put(&rows->numbers, row.key, rows->count);

        struct row *sum = &rows->items[number - 1];
        sum->self_ns = saturating_add(sum->self_ns, row.self_ns);
        sum->total_ns = saturating_add(sum->total_ns, row.total_ns);
        sum->lacks_name |= row.lacks_name;
        return 0;
}

struct row *top_rows_find(const struct top_rows *rows, struct row row)
{
        uint64_t number = u64map_get(&rows->numbers, row_make(row).key);

        return number > 0 ? &rows->items[number - 1] : NULL;
}

int top_rows_add_in_unit(struct top_rows *rows, struct row row)
{
        struct row unit = row_make((struct row){ .kind = ROW_UNIT, .unit = row.unit, .total_ns = row.total_ns });
        uint64_t number = u64map_get(&rows->numbers, unit.key);

        if (number == 0 && strings_add(&rows->units, unit.unit) < 0)
                return -ENOMEM;
        row.unit = unit.unit = number > 0 ? rows->items[number - 1].unit : rows->units.items[rows->units.count - 1];
        return top_rows_add(rows, unit) ?: row.kind == ROW_UNIT ? 0 : top_rows_add(rows, row);
}

static int add_task(struct top_rows *rows, const struct profile_task *task, uint64_t cpu_ns)
{
        char unit[PATH_MAX];

        return top_rows_add_in_unit(rows, row_make((struct row){ .kind = ROW_PROCESS,
                                                                 .pid = task->pid,
                                                                 .name = task->process,
                                                                 .unit = group_of_task(GROUP_UNIT, task, unit),
                                                                 .host = task->host,
                                                                 .total_ns = cpu_ns }));
}

int top_rows_add_tasks(struct top_rows *rows, const struct row *scope, const struct timeline *timeline)
{
        _cleanup_free_ uint64_t *cpu_us = calloc(timeline->tasks.count + 1, sizeof(*cpu_us));
        struct row all = row_make((struct row){ .kind = ROW_ALL });

        if (!cpu_us)
                return -ENOMEM;
        ARRAY_FOREACH(cell, &timeline->cells)
                cpu_us[cell->task] += cell->cpu_us;
        for (size_t i = 0; i < timeline->tasks.count; i++) {
                if (cpu_us[i] == 0 || !scope_has_task(scope, &timeline->tasks.items[i]))
                        continue;
                all.total_ns += cpu_us[i] * NS_PER_US;
                if (add_task(rows, &timeline->tasks.items[i], cpu_us[i] * NS_PER_US) < 0)
                        return -ENOMEM;
        }
        return all.total_ns > 0 ? top_rows_add(rows, all) : 0;
}

static bool is_marked(const void *marks, _unused_ const struct profile *profile, const struct profile_entry *entry)
{
        return ((const bool *)marks)[entry->task];
}

static int add_ranks(struct top_rows *rows, enum row_kind kind, const struct row *function, const bool *marks,
                     const struct profile *profile)
{
        _cleanup_(ranking_done) struct ranking ranking = {
                .subset = { is_marked, marks },
                .ranked = kind == ROW_CALLER   ? RANKED_CALLERS
                          : kind == ROW_CALLEE ? RANKED_CALLEES
                                               : RANKED_FUNCTIONS,
                .function = function ? function->name : NULL,
                .binary = function ? function->binary : NULL,
        };

        int r = ranking_add(&ranking, SIDE_PROFILE, profile, 0);
        ARRAY_FOREACH(rank, &ranking.ranks) {
                bool is_wanted = kind != ROW_FUNCTION ? rank->function != NULL
                                                      : !function || !rank->function ||
                                                                (streq(rank->function, function->name) &&
                                                                 streq(rank->binary, function->binary));

                if (r >= 0 && is_wanted)
                        r = top_rows_add(rows, row_make((struct row){ .kind = rank->function ? kind : ROW_ALL,
                                                                      .name = rank->function,
                                                                      .binary = rank->binary,
                                                                      .self_ns = rank->self[SIDE_PROFILE].period,
                                                                      .total_ns = rank->total[SIDE_PROFILE].period,
                                                                      .lacks_name = kind == ROW_FUNCTION &&
                                                                                    rank->lacks_name }));
        }
        return r;
}

int top_rows_add_functions(struct top_rows *rows, const struct row *scope, const struct row *function,
                           const struct profile *profile)
{
        _cleanup_free_ bool *marks = scope_mark_tasks(scope, profile->tasks.items, profile->tasks.count);
        int r = marks ? 0 : -ENOMEM;

        for (enum row_kind kind = ROW_FUNCTION;
             profile->entries.count > 0 && kind <= (function ? ROW_CALLEE : ROW_FUNCTION); kind++)
                r = r ?: add_ranks(rows, kind, function, marks, profile);
        return r;
}

void top_rows_done(struct top_rows *rows)
{
        u64map_done(&rows->numbers);
        strings_done(&rows->units);
        array_done(rows);
}
