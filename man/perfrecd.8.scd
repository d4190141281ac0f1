perfrecd(8)

# NAME

perfrecd - flight recorder of perf events

# SYNOPSIS

*perfrecd* [_OPTION_]...

# DESCRIPTION

*perfrecd* samples every CPU all the time and keeps the result as rotating
perf.data files. *perf-report*(1) reads each file alone, the one being written
included.

It normally runs as *perfrecd.service*, set up by *perfrecd.conf*(5). With
*--output* and no *--config* it reads no configuration, so that any number of
instances can run beside the service, each on its own folder.

# OPTIONS

*--config* _FILE_
	Read this configuration instead of the system's.

*--check*
	Validate the configuration and exit. Needs no privileges.

*-o*, *--output* _DIR_
	Where the files go. The default is _/var/lib/perfrecd_.

*--memory-limit* _SIZE_
	How much the samples that wait in queues may take.

*--cpu-budget* _N_%|none
	The share of all CPUs above which rates are lowered. The default is 1%.

*--socket* _PATH_
	The control socket, unless the service manager passes one. The default is
	_DIR_/control with *--output*, and otherwise /run/perfrecd/control.

*--keep-free* _N_%|_SIZE_|none
	What is left free on the file system. The default is 5%.

*--symbols* none|tables|dwarf, *--symbol-file-size* _SIZE_
	What the symbol store keeps; see *perfrecd.conf*(5).

*--max-captures*, *--captures-per-minute*, *--capture-duration*, *--capture-freq*, *--capture-size*, *--capture-stacks* _VALUE_
	Limits on *perfrec capture*; see *perfrecd.conf*(5).

*--duration* _TIME_
	Stop after this long.

*-h*, *--help*, *--version*
	Print the options, or the version, and exit.

The rest describe the recording named _default_. Sizes are powers of 1024
(64M, 1GiB), and times need a unit (90s, 1h30min).

*-e*, *--event* _EVENT_
	An event, as for *perf-record*(1); may be repeated. The default is cycles,
	or cpu-clock where there is no PMU.

*-F*, *--freq* _HZ_|max
	Samples per second and CPU. The default is 99.

*-c*, *--count* _PERIOD_
	Sample every so many events instead.

*--call-graph* fp|unwind|dwarf|lbr|none
	How call graphs are taken. The default is fp. With unwind, the daemon follows
	each binary's unwind tables, needs no frame pointers, and stores no stack.

*--idle*
	Keep time and cycle samples of idle CPUs.

*--off-cpu*[=_TIME_]
	Also record each sleep that is longer than this, or than 1ms, as a sample of
	the event offcpu-time, or of preempted-time if the thread could have run on.
	Its period is the nanoseconds spent off the CPU. This slows every context
	switch.

*-C*, *--cpu* _CPUS_
	Only these CPUs, such as 0-3,8.

*-G*, *--cgroup* _PATH_
	Only this cgroup and those below it. One that is absent is waited for.

*--all-cgroups*
	Keep each sample's cgroup field in uncompressed files.

*-m*, *--mmap-pages* _SIZE_
	Each CPU's ring, in pages or as a size.

*--side-band* needed|all
	Describe only the tasks and mappings that samples touch, or all of them.

*--compress* _LEVEL_|none
	The zstd level. The default is 3.

*--rotate* _TIME_|_SIZE_
	When to begin a new file; may be given twice. The default is 60s and 64M.

*--keep* _TIME_|_SIZE_|none
	How much to keep; may be given twice. The default is 7d and 1G.

*--label* _KEY_=_VALUE_
	Stored in every file; may be repeated.

# SIGNALS

*SIGTERM*, *SIGINT*
	Drain the rings, close the files and exit.

*SIGHUP*
	Reload the configuration. A wrong one leaves everything running.

*SIGUSR2*
	Begin new files.

# PRIVILEGES

However it is started, *perfrecd* gives up all capabilities but these. Without
one of them it does what it can, and says at the start what is lost.

*CAP_PERFMON*
	Opens the events.

*CAP_SYS_PTRACE*
	Reads the mappings of other users' processes.

*CAP_DAC_READ_SEARCH*
	Reads their binaries, and tracefs.

*CAP_CHECKPOINT_RESTORE*
	Opens binaries that were deleted or replaced.

*CAP_SYSLOG*
	Sees the kernel's addresses.

*CAP_IPC_LOCK*
	Locks rings beyond RLIMIT_MEMLOCK.

*CAP_SYS_ADMIN* is kept only where the kernel demands it: before Linux 5.9, and
at Debian's kernel.perf_event_paranoid=3.

Started as root, it writes as the owner of the output folder.
*CAP_DAC_OVERRIDE* is kept only if that owner cannot write there.

# FILES

_/etc/perfrecd/perfrecd.conf_, _/etc/perfrecd/conf.d/\*.conf_
	The configuration.

_/var/lib/perfrecd/NAME/\*.perf.data_
	The files of the recording _NAME_, named by their start in UTC. One that ends
	in _.open_ is being written. Members of the group *perfrec* can read them;
	perf needs *-f* for that, since they belong to another user.

# EXIT STATUS

0 when done, 1 after a failure, 2 for wrong usage or configuration.

# SEE ALSO

*perfrecd.conf*(5), *perf-report*(1), *perf-script*(1), *capabilities*(7)
