perfrec(1)

# NAME

perfrec - control perfrecd, and read what it has recorded

# SYNOPSIS

*perfrec* [_OPTION_]... _VERB_ [_ARGUMENT_]...

# DESCRIPTION

*perfrec* controls *perfrecd*(8), and reads perf.data files, including those of
*perf-record*(1). This page lists the verbs and their options. The pages in
docs/ explain how to use them; see *SEE ALSO*.

# OPTIONS

These may come before or after the verb.

*--socket* _PATH_
	The daemon's control socket.

*--store* _DIR_
	The folder of recordings.

*-h*, *--help*
	List the verbs or, after a verb, its options.

*--version*
	Print the version.

# CONTROLLING THE DAEMON

*perfrec* connects to *--socket*, else to _DIR_/control with *--store* _DIR_, else to
/run/perfrecd/control. It also uses the last if _DIR_ is /var/lib/perfrecd and has
no socket. Without a _RECORDING_, a verb applies to all recordings.

## status [--json]

Shows the daemon's cost, how many processes of each runtime it reads, and each
recording's events, current rates, samples,
losses, disk use and time covered. Exits 0 only if there are recordings and all
are *running*. The other states are *paused*, *waiting* for a cgroup, *failing* to
write, and *stopping*. The warnings at the end (docs/running.md) do not change the
exit status.

*--json*
	Print the reply to GetStatus, as the Varlink interface io.perfrecd defines it.

## metrics [-o FILE] [--ship-state DIR]

Prints the metrics of docs/fleet.md for Prometheus. If the daemon does not answer,
the verb says why on standard error and still exits 0.

*-o*, *--output* _FILE_
	Replace this file atomically, with mode 0644.

*--ship-state* _DIR_
	The state folder of *ship*. Default: the configured one, or none if
	*--store* or *--socket* is given.

## list [--json] [RECORDING]...

Lists the stored files, with local times. It needs no daemon. Triggers' files
are listed under the name *captures*.

*--json*
	Print an object whose *files* each have *recording*, *path*, *open*, *bytes*,
	*start* and *modified*.

## rotate [RECORDING]...

Begins new files, and returns once the old ones are closed.

## reload

Makes the daemon read its configuration again. If that has a mistake, nothing
changes, and the verb prints the mistake and exits 2.

## pause [RECORDING]...

Stops sampling, until *resume* or a restart of the daemon. Files still rotate
and expire, and captures still work.

## resume [RECORDING]...

Starts sampling again.

# SAVING A WINDOW OF TIME

## dump [_OPTION_]... [_FILE_|_FOLDER_]...

Writes the selected samples as one perf.data file. Without operands it reads the
store, up to the present if a daemon is writing to it. A _FILE_ is a perf.data file,
a bundle, or *-* for standard input. A _FOLDER_ is a store or a copy of what *ship*
has sent. Any other folder is searched for names that end in perf.data, except in
captures/ and symbols/.

At most 256 files of one boot may overlap in time. Events that differ only in
their rate are merged.

A sample must match all of the following flags that you give. If you repeat a
flag, any one of its values may match. Names may be shell patterns.

*-S*, *--since* _WHEN_; *-U*, *--until* _WHEN_
	The window, which includes its start and not its end. _WHEN_ is one of:

	- a date, a time of day or both (*03:12*, *"2026-12-25 03:12:00.5"*, RFC 3339),
	  or *yesterday*, *today* or *tomorrow*; local unless a zone follows (*UTC*,
	  *+01:00*, *Asia/Tokyo*)
	- a time as the journal prints it (*"Dec 25 03:12:00"*), within the last year
	- *now*, or a distance from now (*-5min*, *"1h ago"*, *-1M* for a month)
	- the name of a stored file, or the time in that name (*20261225T031200Z*)
	- seconds since 1970 (*@1798168320.5*)

	A time of day that has not come yet means yesterday, so *--since 23:50* works
	just after midnight. *--until* stays today if the window reaches into today.
	A file from perf must have been recorded with *--clockid*.

*--last* _TIME_
	This much time, such as *5min*, up to now or up to *--until*.

*--around* _WHEN_
	Five minutes with this time in the middle. *--last* sets another length.

*-G*, *--cgroup* _PATH_; *-u*, *--unit* _NAME_
	This cgroup or systemd unit, and all below it. A unit without a type is a
	service. A file from perf must have been recorded with *--all-cgroups*.

*-p*, *--pid* _PIDS_; *--comm* _NAME_
	These processes or threads.

*-C*, *--cpu* _CPUS_; *-e*, *--event* _EVENTS_
	These CPUs or events. On a hybrid CPU, *cycles* selects every kind of core,
	and *cpu_atom/cycles/* one.

*--focus* _FUNCTION_; *--ignore* _FUNCTION_
	The samples whose stack has this function, or does not have it. A sample must
	have none of the functions of *--ignore*. A name needs no outer scopes or
	template arguments: *total* also finds *Cart<int>::total*, but *::total* does not.

*--recording* _NAME_
	The recording to read. Default: the one named default, or the only one. In a
	bucket, all selected hosts and days must agree on that default.

*--host* _NAME_; *--label* _KEY_=_VALUE_
	The files of this host name or machine id, or with all of these labels.

*-o*, *--output* _FILE_
	The file appears only once it is complete, with mode 0600, and never
	replaces an input. Several boots or machines go to _FILE_.1,
	_FILE_.2 and so on, oldest first. The default is perf.data; an existing
	one becomes perf.data.old. With *-* or a pipe, the file is built in *$TMPDIR*
	or /var/tmp and then copied. That is not perf's pipe format, so save it to
	a file before perf reads it.

*--compress* _LEVEL_|none
	A zstd level from 1 to 19. The default is none.

*--all-cgroups*
	Keep the cgroup field in the samples of an uncompressed file, for
	*perf report --sort cgroup*. quipper refuses such a file.

*--side-band* needed|all
	Keep only the tasks and mappings that selected samples need, or all. The
	default is all if there is a sched: tracepoint and no selection by task.

*--bundle*
	Write a tar.zst (default: perf.tar.zst) with the file, its symbols, *NOTES* on
	what is missing, and *open.sh*, which opens it in stock perf. To read a bundle,
	*perfrec* unpacks it in *$TMPDIR*. It refuses one that would take over half of the
	free space there, or over 256M plus 1000 times the bundle's size.

A time or a unit that has vital signs is saved even if it has no sample.
If nothing matches, *dump* writes no file and exits 1. If an input is damaged, it
writes what it can, prints the offset and the cause, and exits 1.

## capture [--duration _TIME_] [--before _TIME_] [_OPTION_]... -o _FILE_

Makes the daemon record extra events, or at another rate, into one file. The capture
ends after the duration, or on SIGINT or SIGTERM. See docs/incidents.md.

*--event*, *--freq*, *--count*, *--call-graph*, *--idle*, *--off-cpu*, *--cpu*, *--cgroup*, *--mmap-pages*, *--label*
	As in *perfrecd*(8), with the same short forms and defaults.

*--memory*
	Find a leak: sample the stacks under which the resident size grows, weighed
	in bytes. The file is *memory.perf.data* unless *-o* names another. *--freq*
	is 3989 by default. It does not go with *--event*, *--count*, *--idle*,
	*--off-cpu*, *--cpu* or *--before*, and *--call-graph* must be auto, fp or
	unwind. See docs/memory.md.

*-p*, *--pid* _PIDS_
	Only these processes, up to 64, with their threads and descendants.

*-u*, *--unit* _UNIT_
	Only this systemd unit's cgroup.

*--before* _TIME_
	Add this much of a recording from just before the capture.

*--recording* _NAME_
	The recording for *--before*. The default is *default*, or the only one.

*-o*, *--output* _FILE_, *--compress*, *--side-band*, *--all-cgroups*
	As for *dump*.

## trigger [--reason _TEXT_] [--wait] _NAME_

Fires the *[trigger* _NAME_*]* of *perfrecd.conf*(5), and prints whether it fired or
was merged into a firing in progress. Exits 1 if the daemon refuses, as it does
during the cooldown.

*--reason* _TEXT_
	Up to 256 bytes, stored in the file.

*--wait*
	Wait until the file is saved, and print its path.

# LOOKING AT A PROFILE

These verbs take the operands and the selection of *dump*. Code without a name is
shown as its binary in brackets. docs/profiles.md explains the output, and
docs/symbols.md where names come from.

*--time* *on-cpu*|*off-cpu*|*wall*
	Weight stacks by the time that threads ran, the time that they waited, or
	both. Of waiting, a default recording has only stalls, and one with
	*--off-cpu* has all. Without this flag each event is shown separately, and
	*offcpu-time*, *preempted-time* and *stall-time* only if *--event* selects them.

*--symbols* _DIR_
	Look for symbols here first: a store's symbols folder, or a build-id cache of
	perf. May be repeated. The store's own folder is found without this flag, as
	is one beside a _FILE_ or up to two folders above it.

*--inline*, *--no-inline*
	Show inlined functions where there is DWARF, or count them as part of their
	callers. *report*, *top* and *export --format rows* default to *--no-inline*.

*--runtime-frames*
	In stacks with Python, Java or JavaScript frames, also show the frames with
	which the runtime runs and calls those, such as *\_PyEval_EvalFrameDefault*.

*--no-demangle*
	Leave C++ and Rust names as the linker has them.

*--no-debuginfod*
	Do not ask the servers in *DEBUGINFOD_URLS* for debug files. Without this flag,
	perfrec names them on standard error before its first request. Files that were
	fetched earlier are used either way. *dump*, *capture* and *top* never
	ask.

## timeline [_OPTION_]... [_FILE_|_FOLDER_]...

Draws CPU use and the vital signs over time, and lists their spikes. One of CPU
use has its time, its extra CPUs, and the process and the stack that grew. One of
pressure, throttling, steal, swapping, memory or an OOM kill says who suffered and
who grew. Each has the commands to go on with.

Without a time or an operand, it shows the store's last recorded
hour. It counts time on the CPU, takes no *--time*, and defaults to *--no-inline*.
docs/timeline.md says what counts as a spike.

*--group-by* _KEY_[,_KEY_]
	Stack the chart by these keys of *report*, except *binary*. The default is
	*process*.

*-n*, *--limit* _N_|*none*
	List at most _N_ spikes. The default is 10, or 200 with *--json*. A terminal
	gets as many as fit, from 3 to 10.

*--json*
	Print JSON.

## top [--json] [_OPTION_]... [_FILE_|_FOLDER_]...

A live screen of units, processes and their functions in CPUs, with the vital
signs of the machine and of each unit. It reads the recording's files, and opens
no events. Keys move in time and to spikes, filter, and save what is shown; *?*
lists them, as does docs/top.md.

It starts live with the last 10 seconds, or as much as *--last*. With another
window, or with files, it starts there. Into a pipe it prints one screen of
*COLUMNS* by *LINES*, and exits. It does not take *--time*.

*--json*
	Print all units and processes of the window, and exit.

## report [_OPTION_]... [_FILE_|_FOLDER_]...

Lists each event's functions. SELF is the share spent in the function itself, and
TOTAL includes what it called. Beside each is CPUS, the CPU time divided by the
recorded time; or THREADS for time off the CPU, or PER_SEC for other events. The
report also counts samples in unknown code, and lost samples. With *--time*,
RUNNING, BLOCKED and PREEMPTED divide the TOTAL into seconds. In a terminal, long
names are shortened, and columns that do not fit are left out.

*--group-by* _KEY_[,_KEY_]
	One list for each *process*, *pid*, *thread*, *unit*, *container*, *pod*,
	*cgroup*, *host* or *binary*, or for each pair of two keys. May be given
	twice. *process* and *thread* group by name.

*--no-functions*
	List the groups alone; without *--group-by*, the processes.

*--callers* _FUNCTION_
	Show who calls this function, and who calls those, as a tree. It is a name or
	a pattern, as for *--focus*. May be repeated.

*--tree*
	Show the call tree, from the outermost functions down.

*--lines*
	Divide functions by file and line. Native code needs DWARF. It implies
	*--inline*, unless *--no-inline* is given.

*--sort* *self*|*total*
	The default is *self*, or *total* in a tree and where time off the CPU is shown.

*-n*, *--limit* _N_|*none*
	Show at most _N_ groups, and _N_ functions in each, or _N_ branches at each fork
	of a tree. The default is 30, or 10 with functions in groups, or all with
	*--json*. Only *none* shows the branches below 0.5% of a tree. Notes are limited
	to _N_ or 20, whichever is more.

*--diff* _FILE_|_WHEN_.._WHEN_
	Compare with this file or folder, or with this window of the same inputs,
	such as *-2h..-1h*; give both for a window of a file. The other filters apply
	to both sides.

*--normalize*
	With *--diff*, compare shares of each side's total instead of CPU use.

*--folded*[=single]
	Read folded stacks, from the files or else from standard input. With *single*,
	never read two counts on a line as a comparison.

*--json*
	Print JSON.

## waits [_OPTION_]... [_FILE_|_FOLDER_]...

Says what threads waited for: seconds by cause, and under each cause who waited
and in which of the application's functions. The causes are lock, disk, network,
page fault, child, timer, CPU quota, other tasks on the CPU, and other. Threads
that wait as they always do, such as an idle pool, are set apart below those.

The first line says whether the answer rests on stalls only, as from a default
recording, or on every sleep, as from *capture --off-cpu*. See docs/waits.md.

It takes *--diff* and *--normalize* as *report* does, and of the options above
only *--symbols* and *--no-debuginfod*.

*-n*, *--limit* _N_|*none*
	Show at most _N_ rows under each heading, and _N_ of those set apart. The default
	is 5, or all with *--json*. Only *none* shows the rows below 1% of the first
	cause, and all of a row's functions.

*--json*
	Print JSON.

## flamegraph [_OPTION_]... [_FILE_|_FOLDER_]...

Writes one HTML page that needs no network, with a timeline, vital signs, their
spikes, flame graphs, a table of functions, and a search.
It takes *--diff*, *--normalize* and *--folded* as *report* does.

*-o*, *--output* _FILE_
	Where to write, or *-* for standard output. The default is flamegraph.html.

*--title* _TEXT_
	The page's heading.

*--countname* _TEXT_
	What folded stacks count, such as *samples* or *bytes*. With *us*, the counts
	are shown as time.

## export --format _FORMAT_ [-o _FILE_] [_OPTION_]... [_FILE_|_FOLDER_]...

Writes to standard output, or to the file of *-o* or *--output*.

*--format folded*
	Folded stacks of the first event, for other flame graph tools.

*--format pprof*
	A compressed profile of every event, for *go tool pprof*.

*--format rows*
	JSON lines for a database; docs/queries.md has the fields.

*--interval* _TIME_
	The time that one row sums up, in whole seconds up to a day. The default is
	1min.

# EXAMINING FILES AND THE MACHINE

These verbs need no daemon. A _FILE_ is any perf.data file, open or closed, of
either byte order. *-* is standard input; a pipe must carry the format of
*perf record -o -*. AUX traces and *--threads* folders are refused.

## info [--json] FILE...

Says where and when each file was recorded, and counts its samples and its
loss. For a damaged file it counts up to the damage, prints the offset and the
cause, and exits 1.

*--json*
	Print one line of JSON for each file. Unknown values are null.

The members are:

*samples*, *lost*
	For perf's files, the loss is the larger of the sums of LOST and of
	LOST_SAMPLES records.

*accounts*
	The loss by cause: *lost_in_kernel*, *dropped_queue* and *dropped_disk*.
	Also *written*, *throttled*, *late*, *unresolved* and *side_band_lost*.

*events*, *samples_by_event*
	The events' names, and their counts in the same order.

*vitals*
	How many *values* of vital signs the file has, and of how many *cgroups* and
	*processes*.

*start*, *end*, *start_ns*, *end_ns*
	The time covered, in RFC 3339 and on the sample clock. An open file ends at
	its last sample or vital sign. perf's files reach from their first sample to their last, and
	have dates only if recorded with *--clockid*.

*labels*, *notes*
	An object of the labels, and a list of differences from what was configured.

*state*, *damage*
	*closed*, *open*, *recovered* after a crash, *unfinished* by perf, or
	*damaged*, with the offset and cause.

*file*, *bytes*, *compressed*, *pipe_format*, *big_endian*
	The file itself.

*recording*, *host*, *machine_id*, *boot_id*, *kernel*, *arch*, *writer*
	Its origin.

## verify FILE...

Reads every record, and prints each kind of fault with its first offset, then
OK or FAILED. It exits 1 unless all files are sound.

In perfrecd's files it also checks the order and range of times, the loss counts,
the descriptions of threads and tracepoints, and the list of build-ids. It cannot
detect a changed address or name.

## doctor

Says what this machine allows, and how to fix what it does not: perf events
and the paranoid level, capabilities, kernel symbols, the PMU, tracefs, cgroups,
pressure information, locked memory, the limit of the sample rate, BPF, the store,
and whether the daemon answers. It also names each sampled process whose
language frames the daemon cannot read, with the cause. It changes nothing.

Each line begins with *ok*, *warn* (recording works, with limits) or *FAIL*. Any
*FAIL* makes it exit 1. It tests with your privileges, so run it as root to see what
the service can do.

# SHIPPING

## ship [--once] [--check] [_OPTION_]...

Sends closed files and symbols to the targets of the *[ship]* section in
*perfrecd.conf*(5), until it is stopped. perfrec-ship.service runs it. See
docs/fleet.md.

*--config* _FILE_
	Read this, and conf.d/\*.conf beside it. The store is the *output* set there,
	unless you give *--store*.

*--check*
	Check the settings, list the targets, and send nothing.

*--once*
	Send the waiting files and exit. The status is 1 if a target failed.

*--no-debuginfod*
	As for *report*.

*--remote*, *--rclone-config*, *--pprof*, *--bandwidth*, *--interval*, *--state*
	Override the keys of these names.

*--clickhouse*, *--clickhouse-user*, *--clickhouse-password-file*, *--clickhouse-table*
	Likewise.

# EXIT STATUS

0 when done, 1 after a failure, 2 for wrong usage.

# ENVIRONMENT

*DEBUGINFOD_URLS*
	The servers to ask for binaries and debug files that this machine lacks. The
	other variables of *debuginfod-client-config*(7) apply too.

*NO_COLOR*
	Unless it is empty, no verb uses colours.

*PERF_BUILDID_DIR*
	perf's build-id cache, if it is not ~/.debug.

# SEE ALSO

*perfrecd*(8), *perfrecd.conf*(5), *perf-report*(1), *perf-script*(1)

The pages of docs/ are in the source, and on Debian in
/usr/share/doc/perfrecd/docs.
