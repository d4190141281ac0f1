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
	Read this, and conf.d/\*.conf beside it, instead of the system's
	configuration.

*--check*
	Validate the configuration, print what it amounts to, and exit. Needs no
	privileges.

*--duration* _TIME_
	Stop after this long. A terminal gets a progress line and a summary.

*-h*, *--help*, *--version*
	Print the options, or the version, and exit.

## The daemon

Each sets the key of its name in the *[daemon]* section of *perfrecd.conf*(5),
which has the values and the defaults.

*-o*, *--output* _DIR_
	Where the files go.

*--socket* _PATH_
	The control socket. With *--output* the default is _DIR_/control.

*--memory-limit*, *--cpu-budget*, *--keep-free* _VALUE_
	The budgets.

*--symbols*, *--symbol-file-size* _VALUE_
	What the symbol store keeps.

*--max-captures*, *--captures-per-minute*, *--capture-duration*, *--capture-freq*, *--capture-size*, *--capture-stacks* _VALUE_
	Limits on *perfrec capture*.

## A recording

These amend the recording named _default_, and add it or switch it on if need be.
Their long names are also the keys of a *[recording]* section. Sizes are powers
of 1024 (64M, 1GiB), and times need a unit (90s, 1h30min).

*-e*, *--event* _EVENT_
	An event, as for *perf-record*(1); may be repeated. The default is
	cpu-clock.

*-F*, *--freq* _HZ_|max
	Samples per second and CPU. The default is 99.

*-c*, *--count* _PERIOD_
	Sample every so many events instead. With neither flag, a tracepoint records
	every hit.

*--call-graph* fp|unwind|dwarf|lbr|none
	How call graphs are taken. The default is fp. With unwind, the daemon follows
	each binary's unwind tables, needs no frame pointers, and stores no stack.

*--idle*
	Keep time and cycle samples of the idle loop too. Those of interrupts and
	softirqs on idle CPUs are kept anyway.

*--off-cpu*[=_TIME_]
	Also record each sleep that is longer than this, or than 1ms, as a sample of
	the event offcpu-time, or of preempted-time if the thread could have run on.
	Its period is the nanoseconds spent off the CPU. This slows every context
	switch.

*-C*, *--cpu* _CPUS_
	Only these CPUs, such as 0-3,8. The default is all but the isolated and
	nohz_full ones.

*-G*, *--cgroup* _PATH_
	Only this cgroup and those below it. One that is absent is waited for.
	With cgroup v1 it must be in the perf_event hierarchy, which units are not.

*--all-cgroups*
	Keep each sample's cgroup field in uncompressed files too. quipper refuses
	such a file.

*-m*, *--mmap-pages* _SIZE_
	Each CPU's ring, in pages or as a size, up to 1G. The default is 512K, or 2M
	for tracepoints and fixed periods. With copies of stacks it holds a quarter
	of a second of samples, within 2M to 8M.

*--side-band* needed|all
	Describe only the tasks and mappings that samples touch, or all of them. The
	default is all if there is a sched: tracepoint.

*--compress* _LEVEL_|none
	A zstd level from 1 to 19. The default is 3.

*--rotate* _TIME_|_SIZE_
	When to begin a new file; give it twice to set both. The size is that of the
	uncompressed records, less the tasks and mappings that a file opens with. The
	default is 60s and 64M.

*--keep* _TIME_|_SIZE_|none
	How much to keep; give it twice to set both. none, or infinity, lifts both
	limits, but not *--keep-free*. The default is 7d and 1G.

*--label* _KEY_=_VALUE_
	Stored in every file; may be repeated, up to 64 labels of 1024 bytes each.
	The flag goes to every recording, and wins over the configuration.

*-a*, *-g*
	Accepted, as by *perf-record*(1), and change nothing.

# SIGNALS

*SIGTERM*, *SIGINT*
	Drain the rings, close the files and exit.

*SIGHUP*
	Reload the configuration. A wrong one leaves everything running.

*SIGUSR2*
	Begin new files.

# ENVIRONMENT

*NOTIFY_SOCKET*
	Gets READY=1 once every event is on and the running processes have been read.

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

_/run/perfrecd/control_
	The control socket, for *perfrec*(1).

# EXIT STATUS

0 when done, 1 after a failure, 2 for wrong usage or configuration.

# SEE ALSO

*perfrec*(1), *perfrecd.conf*(5), *perf-report*(1), *perf-script*(1), *capabilities*(7)

The manual is in docs/ of the source, and the Debian package has it in
/usr/share/doc/perfrecd/docs.
