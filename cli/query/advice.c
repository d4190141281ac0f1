#include "query/advice.h"

#include <fnmatch.h>

/* A program that embeds one of these has its library. */
static const struct runtime {
        const char *binaries; /* a pattern for their names */
        const char *advice;
} runtimes[] = {
        { "@(libjvm.so|node|nodejs|libnode.so*)", ADVICE_STATUS },
        { "@(dotnet|libcoreclr.so|libclrjit.so)", "start .NET with DOTNET_PerfMapEnabled=1" },
        { "beam.smp", "start Erlang with +JPperf true" },
        { "?(lib)ruby?([-.0-9]*)", "start Ruby with --yjit-perf" },
        { "@(?(lib)php?([-.0-9]*)|opcache.so)", "start PHP with opcache.jit_debug=16" },
        { "?(lib)luajit*", "build LuaJIT with -DLUAJIT_USE_PERFTOOLS" },
        { "@(julia|libjulia*)", "start Julia with ENABLE_JITPROFILING=1" },
        { "@(mono|mono-sgen|libmonosgen*)", "start Mono with --jitmap" },
        { "?(lib)pypy*", "PyPy writes neither, but logs its addresses with PYPYLOG=jit-backend-addr:FILE" },
        { "@(wasmtime|libwasmtime.so)", "start Wasmtime with --profile=perfmap" },
        { "@(postgres|llvmjit.so)", "start PostgreSQL with jit_profiling_support=on" },
};

static const char *advice_for(const char *name)
{
        for (size_t i = 0; i < ELEMENTSOF(runtimes); i++)
                if (fnmatch(runtimes[i].binaries, name, FNM_EXTMATCH) == 0)
                        return runtimes[i].advice;
        return NULL;
}

static int advise_by_stack(const struct profile *profile, const struct profile_entry *entry, const char **by_binary,
                           struct u64map *advice)
{
        uintptr_t process = (uintptr_t)profile->tasks.items[entry->task].process;
        const char *known = u64map_get_pointer(advice, process), *found = known;

        for (uint32_t depth = 0; (!found || *found) && depth < profile->stacks.items[entry->stack].depth; depth++)
                found = by_binary[profile_stack_location(profile, entry->stack, depth)->binary] ?: found;
        return found == known ? 0 : u64map_put(advice, process, (uintptr_t)found);
}

int advice_find(const struct profile *profile, struct u64map *advice)
{
        _cleanup_free_ const char **by_binary = calloc(profile->binaries.count + 1, sizeof(*by_binary));
        if (!by_binary)
                return -ENOMEM;

        for (size_t i = 0; i < profile->binaries.count; i++)
                by_binary[i] = profile->binaries.items[i].runtime != RUNTIME_NONE
                                       ? ""
                                       : advice_for(profile->binaries.items[i].name);
        ARRAY_FOREACH(entry, &profile->entries)
                if (advise_by_stack(profile, entry, by_binary, advice) < 0)
                        return -ENOMEM;

        /* Where stacks stop at the generated code, only the process's name may tell. */
        ARRAY_FOREACH(task, &profile->tasks) {
                const char *found = u64map_get(advice, (uintptr_t)task->process) ? NULL : advice_for(task->process);

                if (found && u64map_put(advice, (uintptr_t)task->process, (uintptr_t)found) < 0)
                        return -ENOMEM;
        }
        return 0;
}
