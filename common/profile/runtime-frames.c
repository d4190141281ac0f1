#include "runtime-frames.h"

#include <fnmatch.h>
#include <perfrec/symbol-name.h>

#define NO_BINARY UINT32_MAX

/* Patterns for the linker's names, which do not depend on --no-demangle. */
/* clang-format off */
static const char *const *const hidden_names[RUNTIME_KINDS] = {
        [RUNTIME_PYTHON] = (const char *const[]){
                /* The interpreter's loop, and its frames. */
                "_PyEval_Eval*", "PyEval_Eval*", "_TAIL_CALL_*", "_PyEval_Vector*", "_PyEval*Frame*", "_PyFrame_*",
                "_PyThreadState_P*Frame*", "initialize_locals*", "clear_thread_frame*",
                /* Calls. */
                "*[Vv]ector[Cc]all*", "_Py*Object_*Call*", "PyObject_Call*", "_Py*_StackRef*Steal*",
                "_Py*Call*_StackRef*", "call_function*", "do_call_core*", "function_code_fastcall*", "object_vacall*",
                "cfunction_call*", "type_call*", "wrap*_call*",
                /* Special methods and properties. */
                "slot_??_*", "_Py_slot_*", "call_method*", "call_unbound*", "call_attribute*", "property_descr_*",
                /* Generators and coroutines. */
                "gen_send*", "gen_iternext*", "PyGen_am_send*", "_PyGen_Send*", "PyIter_Send*",
                /* From the start of the program or thread. */
                "pymain_*", "pyrun_*", "*PyRun_*", "run_mod*", "run_eval_code_obj*", "thread_run*",
                "pythread_wrapper*", "t_bootstrap*",
                NULL },
        [RUNTIME_HOTSPOT] = (const char *const[]){
                "_ZN9JavaCalls*", "_ZN2os20os_exception_wrapper*", "_ZL*jni_invoke_*", "jni_Call*Method*",
                "_ZL12thread_entry*", "_ZN10Reflection*invoke*", "_ZL6invoke*", "JVM_InvokeMethod",
                NULL },
        [RUNTIME_V8] = (const char *const[]){
                "Builtins_*Trampoline", "Builtins_JS*Entry", "Builtins_CEntry*", "Builtins_*Handler",
                "Builtins_Interpreter*", "Builtins_*Baseline*", "Builtins_Call*", "Builtins_Construct*",
                "Builtins_*Construct*Stub*", "Builtins_AdaptorWithBuiltinExitFrame*",
                /* Inline caches. */
                "Builtins_*[a-z]IC*",
                /* What resumes a generator or an async function, or runs a promise's reactions. */
                "Builtins_GeneratorPrototype*", "Builtins_AsyncFunctionAwait*", "Builtins_AsyncGenerator[APRY]*",
                "Builtins_AsyncFromSyncIterator*", "Builtins_Promise*Job", "Builtins_Promise*Finally",
                "Builtins_RunMicrotasks", "_ZN2v88internal14MicrotaskQueue13RunMicrotasks*",
                "_ZN2v88internal14MicrotaskQueue*PerformCheckpoint*",
                /* v8::internal::Execution, its Invoke(), and v8::Function::Call(). */
                "_ZN2v88internal9Execution*", "_ZN2v88internal12_GLOBAL__N_1*Invoke*", "_ZN2v88Function4Call*",
                "_ZN2v86Object14CallAsFunction*",
                /* The way from JavaScript to a function of the embedder. */
                "_ZN2v88internal*HandleApiCall*", "_ZN2v88internal25FunctionCallbackArguments4Call*",
                NULL },
};
/* clang-format on */

/* Returns 1 or 0, or -ENOMEM. */
static int is_hidden(struct runtime_frames *hider, enum runtime_kind runtime, uint32_t function)
{
        const char *name = hider->profile->functions.items[function].system_name;
        uint64_t key = (uint64_t)runtime << 32 | function, verdict = u64map_get(&hider->verdicts, key);
        const char *const *pattern = hidden_names[runtime];

        if (verdict > 0)
                return (int)verdict - 1;
        while (*pattern && fnmatch(*pattern, name, 0) != 0)
                pattern++;
        return u64map_put(&hider->verdicts, key, *pattern ? 2 : 1) ?: *pattern != NULL;
}

/* The location may be in stacks without language frames too, so it is copied. */
static int trim_inlined(struct runtime_frames *hider, enum runtime_kind runtime, uint32_t *index)
{
        struct profile *profile = hider->profile;
        struct profile_location whole = profile->locations.items[*index], copy = whole;
        uint64_t key = (uint64_t)runtime << 32 | *index, found = u64map_get(&hider->trimmed, key);

        if (found > 0) {
                *index = (uint32_t)(found - 1);
                return 0;
        }

        copy.first_frame = (uint32_t)profile->frames.count;
        for (uint32_t i = 0; i < whole.n_frames; i++) {
                const struct profile_frame frame = *profile_location_frame(profile, &whole, i);

                int r = is_hidden(hider, runtime, frame.function);
                if (r < 0 || (r == 0 && array_append(&profile->frames, frame) < 0))
                        return -ENOMEM;
        }
        copy.n_frames = (uint32_t)profile->frames.count - copy.first_frame;
        if (copy.n_frames == whole.n_frames)
                profile->frames.count = copy.first_frame;
        else if (array_append(&profile->locations, copy) < 0)
                return -ENOMEM;
        else
                *index = (uint32_t)profile->locations.count - 1;
        return u64map_put(&hider->trimmed, key, *index + UINT64_C(1));
}

static const struct profile_binary *binary_at(const struct profile *profile, uint32_t location)
{
        return &profile->binaries.items[profile->locations.items[location].binary];
}

/* The runtime of one stack. */
struct walk {
        enum runtime_kind runtime;
        uint32_t binary; /* the one that has called a language's function */
};

/* Returns 1 or 0, or -ENOMEM. */
static int stays(struct runtime_frames *hider, const struct walk *walk, uint32_t *index)
{
        const struct profile *profile = hider->profile;
        const struct profile_location *location = &profile->locations.items[*index];
        const struct profile_binary *binary = binary_at(profile, *index);
        uint32_t function = profile_location_frame(profile, location, location->n_frames - 1)->function;
        const struct profile_function *outermost = &profile->functions.items[function];

        if (binary->kind != BINARY_FILE)
                return true;
        /* An address in the runtime tells a reader less than the language's function that it works for. */
        if (!outermost->known || symbol_name_is_bounds(outermost->name))
                return outermost->binary != walk->binary;

        int r = is_hidden(hider, walk->runtime, function);
        if (r != 0)
                return MIN(r, 0);
        return location->n_frames > 1 && trim_inlined(hider, walk->runtime, index) < 0 ? -ENOMEM : true;
}

int runtime_frames_hide(struct runtime_frames *hider, uint32_t *locations, uint32_t *depth)
{
        struct walk walk = { .binary = NO_BINARY };
        uint32_t count = 0;

        for (uint32_t i = 0; i < *depth && walk.binary == NO_BINARY; i++) {
                const struct profile_binary *binary = binary_at(hider->profile, locations[i]);

                walk.runtime = walk.runtime ?: binary->runtime;
                if (walk.runtime != RUNTIME_NONE && binary->kind == BINARY_FILE)
                        walk.binary = hider->profile->locations.items[locations[i]].binary;
        }
        if (walk.runtime == RUNTIME_NONE)
                return 0;

        for (uint32_t i = 0; i < *depth; i++) {
                int r = stays(hider, &walk, &locations[i]);
                if (r < 0)
                        return r;
                if (r > 0)
                        locations[count++] = locations[i];
        }
        *depth = count;
        return 0;
}

void runtime_frames_done(struct runtime_frames *hider)
{
        u64map_done(&hider->verdicts);
        u64map_done(&hider->trimmed);
}
