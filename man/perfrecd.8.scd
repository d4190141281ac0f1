perfrecd(8)

# NAME

perfrecd - flight recorder of perf events

# SYNOPSIS

*perfrecd* [_OPTION_]...

# DESCRIPTION

*perfrecd* samples every CPU all the time and keeps the result as rotating
perf.data files. *perf-report*(1) reads each file on its own, even the one being
written.

*perfrecd* normally runs as *perfrecd.service*, set up by *perfrecd.conf*(5). With
*--output* and no *--config*, it reads no configuration.

# OPTIONS

*--config* _FILE_
	Read this, and conf.d/\*.conf beside it, instead of the system's
	configuration.

*--check*
	Validate the configuration, print the resulting settings, and exit.

*--duration* _TIME_
	Stop after this long. A terminal gets a progress line and a summary.

*-h*, *--help*, *--version*
	Print the options, or the version, and exit.

## The daemon

Each flag sets the key of the same name in the *[daemon]* section.
*perfrecd.conf*(5) has the values and the defaults.

*-o*, *--output* _DIR_
	Where the files go.

*--socket* _PATH_
	The control socket. With *--output* the default is _DIR_/control.

*--memory-limit*, *--cpu-budget*, *--keep-free* _VALUE_
	The budgets.

*--symbols*, *--symbol-file-size* _VALUE_
	What the symbol store keeps.

*--runtimes* yes|no
	Whether stacks get the frames of Python, Java and JavaScript.

*--max-captures*, *--captures-per-minute*, *--capture-duration*, *--capture-freq*, *--capture-size*, *--capture-stacks* _VALUE_
	Limits on *perfrec capture*.

## A recording

These flags change the recording named _default_, and create or enable it if needed.
Their long names are also the keys of a *[recording]* section. Sizes and times need
a unit (64M, 90s). docs/events.md explains events and call graphs.

*-e*, *--event* _EVENT_
	An event, as for *perf-record*(1); may be repeated. The default is
	cpu-clock.

*-F*, *--freq* _HZ_|max
	Samples per second and CPU. The default is 99.

*-c*, *--count* _PERIOD_
	Take a sample every _PERIOD_ events instead.

*--call-graph* auto|fp|unwind|dwarf|lbr|none
	How call graphs are taken. The default is auto, which unwinds a copy of the
	stack where that costs no samples, and otherwise follows frame pointers.

*--idle*
	Keep samples of the idle loop too.

*--off-cpu*[=_TIME_]
	Also record where threads wait, or only where they wait for longer than
	_TIME_. This slows every context switch.

*--stalls* yes|no
	Record threads that have been working and then stay blocked for over a
	second. The default is yes. It has no effect with *--off-cpu*, with
	tracepoints alone, or with *--call-graph none*.

*-C*, *--cpu* _CPUS_
	Only these CPUs, such as 0-3,8. The default is all but the isolated and
	nohz_full ones.

*-G*, *--cgroup* _PATH_
	Only this cgroup and those below it. If the cgroup does not exist, the
	recording waits for it. For cgroup v1, see docs/running.md.

*--all-cgroups*
	Keep each sample's cgroup field in uncompressed files too. quipper refuses
	such a file.

*-m*, *--mmap-pages* _SIZE_
	Each CPU's ring buffer, in pages or as a size, up to 1G. The default is 512K, or 2M
	for tracepoints, fixed periods and unwound counters. Where stacks are unwound, it grows to hold
	an eighth of a second of samples, up to 8M.

*--vitals* yes|no
	Record vital signs: the pressure, steal, swapping and available memory of
	the machine; the throttling, memory, pressure and OOM kills of units and
	containers; and the size of processes that grow. See docs/vitals.md.
	Default: yes.

*--side-band* needed|all
	Write only the tasks and mappings that samples need, or all of them. The
	default is all if there is a sched: tracepoint.

*--compress* _LEVEL_|none
	A zstd level from 1 to 19. The default is 3.

*--rotate* _TIME_|_SIZE_
	When to begin a new file; give it twice to set both. The size counts
	uncompressed records, except the tasks and mappings at the file's start. The
	default is 60s and 64M.

*--keep* _TIME_|_SIZE_|none
	How much to keep; give it twice to set both. none, or infinity, lifts both
	limits, but not *--keep-free*. The default is 7d and 1G.

*--label* _KEY_=_VALUE_
	Stored in every file; may be repeated, up to 64 labels of 1024 bytes each.
	The flag applies to every recording, and overrides the configuration.

*-a*, *-g*
	Ignored, so that *perf-record*(1) command lines work.

# SIGNALS

*SIGTERM*, *SIGINT*
	Write the remaining samples, close the files and exit.

*SIGHUP*
	Reload the configuration. If it has a mistake, nothing changes.

*SIGUSR2*
	Begin new files.

# ENVIRONMENT

*NOTIFY_SOCKET*
	Gets READY=1 once every event is on and the running processes have been read.

# PRIVILEGES

*perfrecd* keeps only *CAP_PERFMON*, *CAP_SYS_PTRACE*, *CAP_DAC_READ_SEARCH*,
*CAP_CHECKPOINT_RESTORE*, *CAP_SYSLOG*, *CAP_IPC_LOCK* and *CAP_BPF*, and where it must,
*CAP_SYS_ADMIN* and *CAP_DAC_OVERRIDE*. Started as root, it writes as the owner of the
output folder. docs/security.md says what each capability is for.

# FILES

_/etc/perfrecd/perfrecd.conf_, _/etc/perfrecd/conf.d/\*.conf_
	The configuration.

_/var/lib/perfrecd/NAME/\*.perf.data_
	The files of the recording _NAME_. Members of the group *perfrec* can read them.
	perf needs *-f*, since the files belong to another user.

_/run/perfrecd/control_
	The control socket, for *perfrec*(1).

# EXIT STATUS

0 when done, 1 after a failure, 2 for wrong usage or configuration.

# SEE ALSO

*perfrec*(1), *perfrecd.conf*(5), *perf-report*(1), *perf-script*(1), *capabilities*(7)

The pages of docs/ are in the source, and on Debian in
/usr/share/doc/perfrecd/docs.
