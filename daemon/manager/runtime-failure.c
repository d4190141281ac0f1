/* Says why a process has only native frames, and what to do about it. */
#include "manager/manager.h"
#include <inttypes.h>
#include <perfrec/file.h>

static const char *const cause_names[] = {
        [RUNTIME_PROBLEM_NO_BPF] = "no_bpf",           [RUNTIME_PROBLEM_UNKNOWN_VERSION] = "unknown_version",
        [RUNTIME_PROBLEM_NOT_STARTED] = "not_started", [RUNTIME_PROBLEM_UNREADABLE] = "unreadable",
        [RUNTIME_PROBLEM_STALLED] = "stalled",         [RUNTIME_PROBLEM_TOO_MANY] = "too_many",
        [RUNTIME_PROBLEM_HELPER] = "helper_failed",
};

/* This and the next return the remedy. */
static const char *explain_bpf(int code, struct error *cause)
{
        switch (code) {
        case -ENOSYS:
                error_set(cause, code, "this perfrecd was built without BPF");
                return "build it with -Dbpf=enabled";
        case -EPERM:
        case -EACCES:
                error_set(cause, code, "perfrecd may not use BPF");
                return "grant it CAP_BPF and CAP_PERFMON, allow the bpf system call, and restart it";
        case -EOPNOTSUPP:
                error_set(cause, code, "the kernel refuses the BPF program");
                return "use Linux 5.15 or later, with BTF and without lockdown=confidentiality";
        default:
                error_set(cause, code, "the BPF program cannot be set up: %m");
                return "see to that, and restart perfrecd";
        }
}

static const char *explain(const struct runtime_failure *failure, struct error *cause)
{
        int code = failure->code;

        switch (failure->problem) {
        case RUNTIME_PROBLEM_NO_BPF:
                return explain_bpf(code, cause);
        case RUNTIME_PROBLEM_UNKNOWN_VERSION:
                error_set(cause, code, "perfrecd does not know this version or build");
                return "upgrade perfrecd, or run a version that docs/runtimes.md lists";
        case RUNTIME_PROBLEM_NOT_STARTED:
                error_set(cause, code, "it has loaded the runtime, but not started it");
                return "nothing, if it runs no code in that language";
        case RUNTIME_PROBLEM_UNREADABLE:
                error_set(cause, code, "its memory cannot be read: %m");
                return code == -EACCES || code == -EPERM
                               ? "grant perfrecd CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, and check "
                                 "kernel.yama.ptrace_scope and the security module"
                               : "nothing yet, since perfrecd tries again";
        case RUNTIME_PROBLEM_STALLED:
                error_set(cause, code, "its memory does not answer");
                return "look for a stalled file system or swap device behind its mappings";
        case RUNTIME_PROBLEM_TOO_MANY:
                error_set(cause, code, "%u other processes are being read, which is the limit",
                          RUNTIME_PROCESSES_MAX);
                return "record only the cgroups that matter";
        default:
                error_set(cause, code, "perfrecd-frames has failed: %m");
                return "see the log of perfrecd";
        }
}

void runtime_failure_describe(json_object *warning, const struct runtime_failure *failure, uint32_t n_unlisted)
{
        const char *runtime = runtime_names[failure->runtime].name;
        struct error cause;

        json_set_text(warning, "remedy", explain(failure, &cause));
        json_set_text(
                warning, "message",
                PATH_FORMAT("%s (pid %" PRIu32 ", %s%s%s) has only native frames: %s%s", failure->name,
                            failure->pid, runtime, *failure->version ? " " : "", failure->version, cause.text,
                            n_unlisted > 0 ? PATH_FORMAT("; %" PRIu32 " more are not listed", n_unlisted) : ""));

        json_object *process = json_set(warning, "process", json_object_new_object());
        json_set_u64(process, "pid", failure->pid);
        json_set_text(process, "name", failure->name);
        json_set_text(process, "runtime", runtime);
        json_set_text(process, "version", *failure->version ? failure->version : NULL);
        json_set_text(process, "cause", cause_names[failure->problem]);
}
