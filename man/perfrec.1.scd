perfrec(1)

# NAME

perfrec - control perfrecd, and read what it has recorded

# SYNOPSIS

*perfrec* [_OPTION_]... _VERB_ [_ARGUMENT_]...

# DESCRIPTION

*perfrec* talks to *perfrecd*(8), and cuts and examines perf.data files, those
of *perf-record*(1) included.

Names that come from a file or a process are shown with control characters and
invalid UTF-8 as \\xNN, in JSON too.

# OPTIONS

These may stand before or after the verb.

*--socket* _PATH_
	The daemon's control socket.

*--store* _DIR_
	The folder of recordings.

*-h*, *--help*
	List the verbs or, after a verb, its options.

*--version*
	Print the version.

# CONTROLLING THE DAEMON

The socket is *--socket*, else _DIR_/control with *--store*, else
/run/perfrecd/control. *dump* also finds the system's daemon if that writes to
_DIR_. Without a _RECORDING_, a verb is about all of them.

## status [--json]

Shows the daemon's cost and, for each recording, its events with the rates in
force, its samples, its loss by cause, its disk use and the time that it covers.
Exits 1 unless there are recordings and each is *running*. The other states are
*paused*, *waiting* for its cgroup, *failing* to write, and *stopping*.

It ends with warnings of whatever is costing history or names now. They do not
change the exit status.

*--json*
	Print the reply to GetStatus, as the Varlink interface io.perfrecd defines it.

## metrics [-o FILE] [--ship-state DIR]

Prints the health of the daemon and the shipper in the text format of Prometheus.
If the daemon does not answer, it says why on standard error, prints
*perfrec_up 0* and still exits 0. It does not start a stopped service.

*-o*, *--output* _FILE_
	Replace this file in one step, with mode 0644, as the textfile collector of
	node_exporter needs. *perfrec-metrics.timer* does so every 30 seconds for
	/run/perfrec-metrics/perfrec.prom.

*--ship-state* _DIR_
	The state folder of the shipper. Default: the configured one, or none if
	*--store* or *--socket* is given.

## list [--json] [RECORDING]...

Lists the stored files, with local times. It needs no daemon. What triggers saved
is listed under the name *captures*.

*--json*
	Print an object whose *files* each have *recording*, *path*, *open*, *bytes*,
	*start* and *modified*.

## rotate [RECORDING]...

Begins new files, and returns once the old ones are closed.

## reload

Has the daemon read its configuration again. After a mistake in it, recording
goes on as it was, and the verb prints the reason and exits 2.

## pause [RECORDING]...

Stops sampling, until *resume* or a restart of the daemon. Files go on rotating
and ageing, and captures still work.

## resume [RECORDING]...

Samples again.

# SAVING A WINDOW OF TIME

## dump [_OPTION_]... [_FILE_|_FOLDER_]...

Writes the selected samples as one perf.data file that stands alone. Without
operands it reads the store, up to this moment if the daemon runs. A _FILE_ is
any perf.data file, or *-* for standard input. A _FOLDER_ is a store, or is
searched for names that end in perf.data, leaving out captures/ and symbols/.
Up to 256 files of a boot may cover the same time. Events that differ only in
their rate become one.

A _FOLDER_, or *--store*, may also be a downloaded or mounted copy of what
*ship* has sent. One recording of each host is read, with the symbols at the top
of the copy. *dump* writes a file for each boot of each host; the other verbs
add them up. *--since*, *--until* and *--host* go by the names of folders, and of
an earlier date they open at most a host's last file, which may reach into the
window. *--label* reads the head of each file that those leave.

A sample must meet every kind of selection that is given, and any one value of
a flag that is repeated. Names may be shell patterns.

*-S*, *--since* _WHEN_; *-U*, *--until* _WHEN_
	From the one time up to, but not including, the other. _WHEN_ is a date, a
	time of day or both (*03:12*, *"2026-12-25 03:12:00.5"*), or *yesterday*,
	*today* or *tomorrow*, in local time unless a zone follows (*UTC*, *+01:00*,
	*Asia/Tokyo*); RFC 3339; the name of a file of the store, or the time in it
	(*20261225T031200Z*); *now*; a distance (*-5min*, *"1h ago"*, and *-1M* for a
	month); or seconds since 1970 (*@1798168320.5*). A file of perf's has a wall
	clock only if it was recorded with *-k*.

	A time of day that has not come yet is yesterday's, so *--since 23:50* works
	just after midnight. *--until* stays today if the window reaches into today.

*-G*, *--cgroup* _PATH_; *-u*, *--unit* _NAME_
	This cgroup or systemd unit, and all below it. A unit without a type is a
	service. A file of perf's needs to have been recorded with *--all-cgroups*.

*-p*, *--pid* _PIDS_; *--comm* _NAME_
	These processes or threads.

*-C*, *--cpu* _CPUS_; *-e*, *--event* _EVENTS_
	These CPUs or events. On a hybrid CPU, *cycles* selects every kind of core,
	and *cpu_atom/cycles/* one.

*--recording* _NAME_
	Which recording of a store to read: by default the one named default, or
	the only one. In a bucket, that must be the same for all selected hosts and
	days.

*--host* _NAME_; *--label* _KEY_=_VALUE_
	The files of this host name or machine id, or with all of these labels.

*-o*, *--output* _FILE_
	The file appears only once it is complete, with mode 0600, and never
	replaces an input. Samples of several boots or machines go to _FILE_.1,
	_FILE_.2 and so on, oldest first. The default is perf.data, and an earlier
	one becomes perf.data.old. With *-* or a pipe, the file is made in *$TMPDIR*
	or /var/tmp and then copied; perf reads it once it is stored again, and not
	from the pipe.

*--compress* _LEVEL_|none
	A zstd level from 1 to 19. The default is none.

*--all-cgroups*
	Keep the cgroup field in the samples of an uncompressed file, for
	*perf report --sort cgroup*. quipper refuses such a file.

*--side-band* needed|all
	Whether to keep the tasks and mappings that no selected sample needs. The
	default is all if there is a sched: tracepoint and no selection by task.

*--bundle*
	Writes a tar.zst (perf.tar.zst) with the file, the stored symbols that it
	needs, *NOTES* on what it lacks, and *open.sh*, which opens it in stock perf
	on any machine. A bundle
	can be the _FILE_ of any verb that selects samples. It is unpacked in
	*$TMPDIR* while the verb runs, and refused if that takes more than half the
	free space there, or more than 256M and 1000 times its size.

If nothing matches, it names the filter that is to blame and exits 1, with no
file. If an input is damaged, it writes what can be saved,
gives the offset and the cause, and exits 1 too.

## capture [--duration _TIME_] [--before _TIME_] [_OPTION_]... -o _FILE_

Has the daemon record other events, or at another rate, for the duration or until
SIGINT or SIGTERM, and writes them to one file. The recordings go on as they were.
The limits are in *perfrecd.conf*(5).

*--event*, *--freq*, *--count*, *--call-graph*, *--idle*, *--off-cpu*, *--cpu*, *--cgroup*, *--mmap-pages*, *--label*
	As in *perfrecd*(8), with the same short forms and defaults.

*-p*, *--pid* _PIDS_
	Only these processes, up to 64, with their threads and descendants.

*-u*, *--unit* _UNIT_
	Only this systemd unit's cgroup.

*--before* _TIME_
	Add this much of a recording, up to the instant at which the capture begins.

*--recording* _NAME_
	The recording for *--before*. The default is *default*, or the only one.

*-o*, *--output* _FILE_, *--compress*, *--side-band*, *--all-cgroups*
	As for *dump*.

## trigger [--reason _TEXT_] [--wait] _NAME_

Fires the *[trigger* _NAME_*]* of *perfrecd.conf*(5), and prints whether it fired or
was merged into its capture under way. Exits 1 if it is refused, as during its
cooldown.

*--reason* _TEXT_
	Up to 256 bytes, stored in the file.

*--wait*
	Wait until the file is saved, and print its path.

A unit with *OnFailure=perfrec-trigger@%n.service* fires the trigger named
failure.

# LOOKING AT A PROFILE

These verbs take the operands and the selection of *dump*. A function's name
comes only from a file with the recorded build-id; code without a name is shown
as its binary in brackets. Servers in *DEBUGINFOD_URLS* are asked for what the
machine lacks.

They tell of gaps in the window, of a lowered rate, and of each binary whose
names are missing. So does *dump*.

*--time* *on-cpu*|*off-cpu*|*wall*
	Weigh stacks by the time that threads ran, by the time that they were
	blocked or preempted, or by both. Time on the CPU needs *cpu-clock*,
	*task-clock*, or *cycles* sampled by frequency; time off it needs a
	recording with *--off-cpu*. Without this flag each event is shown for
	itself, but *offcpu-time* and *preempted-time* only if *--event* selects them.

*--symbols* _DIR_
	Look here first: the symbols folder of a store, or a build-id cache of
	perf's. May be repeated. The store's own, and one beside or up to two
	folders above a _FILE_, are found without it.

*--inline*, *--no-inline*
	Show inlined functions where there is DWARF, or count them as part of their
	callers. Only *report* does the second by default.

*--no-demangle*
	Leave C++ and Rust names as the linker has them.

## report [_OPTION_]... [_FILE_|_FOLDER_]...

Lists functions for each event, with their share of its period: SELF in the
function itself, and TOTAL with all that it called. It also says how many samples
fell in unknown code, and how many were lost. With *--time*, RUNNING, BLOCKED and
PREEMPTED divide the TOTAL into seconds.

*--group-by* _KEY_
	One list for each *process*, *thread*, *unit*, *container*, *pod*, *cgroup*,
	*host* or *binary*. Processes and threads go by name.

*--sort* *self*|*total*
	The default is *self*, or *total* where time off the CPU is shown.

*-n*, *--limit* _N_|*none*
	So many groups, and functions in each. The default is 30, or 10 with groups,
	or all with *--json*. It also bounds the notes, to no fewer than 20.

*--diff* _FILE_|_WHEN_.._WHEN_
	Compare with this file or folder, or with this window of the same inputs,
	such as *-2h..-1h*; give both for a window of a file. The other filters hold
	for both sides. SELF, TOTAL and CHANGE are then in CPUs, or in events a second
	for an event that is no clock, and the largest change comes first. RATIO is
	the new figure over the old. A ~ marks a change within sampling noise.

*--normalize*
	Compare shares of each side's total instead. Folded stacks, which have no
	times, are always compared so.

*--folded*[=single]
	Read folded stacks, from the files or else from standard input. A _FILE_ of
	text is read so without this flag. If every line has two counts, the first is
	the baseline; with *single*, it is the end of a name.

*--json*
	Print JSON.

## flamegraph [_OPTION_]... [_FILE_|_FOLDER_]...

Writes a flame graph as one HTML page that needs no network, with zoom, search
and a timeline. It takes *--diff*, *--normalize* and *--folded* as *report* does.

*-o*, *--output* _FILE_
	Where to write, or *-* for standard output. The default is flamegraph.html.

*--title* _TEXT_
	The page's heading.

## export --format _FORMAT_ [-o _FILE_] [_OPTION_]... [_FILE_|_FOLDER_]...

Writes to standard output, or to the file of *-o* or *--output*.

*--format folded*
	A line for each stack of the first event: the process and the functions,
	outermost first and separated by semicolons, and the number of samples.
	If the period varied, that number is in samples of a clock's highest rate, or
	in events. With *--time* the number is microseconds, and a stack off the CPU ends
	in [blocked] or [preempted].

*--format pprof*
	A compressed profile of every event for *go tool pprof*, which then needs
	no binaries. Samples have labels for their process, thread, cgroup, unit,
	container, pod, host, machine id, boot id and labels. It is not written to a terminal.

*--format rows*
	JSON, one object to a line, which ClickHouse takes as JSONEachRow: the
	samples of each file, summed by interval, event, process, cgroup and
	stack, with the host and its labels. Time off the CPU is the event
	off-cpu.

*--interval* _TIME_
	What rows are summed over, in whole seconds up to a day. The default is
	1min.

# EXAMINING FILES AND THE MACHINE

These verbs need no daemon. A _FILE_ is any perf.data file, open or closed, of
either byte order. *-* is standard input, where a pipe must carry the pipe
format of *perf record -o -*. AUX traces and *--threads* folders are refused.

## info [--json] FILE...

Says where and when each file was recorded, and counts its samples and its
loss. Of a damaged file it shows what precedes the damage, gives the offset and
the cause, and exits 1.

*--json*
	Print one object on one line for each file. What a file does not say is null.

The members are:

*samples*, *lost*
	For perf's files, the loss is the larger of the sums of LOST and of
	LOST_SAMPLES records.

*accounts*
	The loss by cause: *lost_in_kernel*, *dropped_queue* and *dropped_disk*.
	Beside it *written*, *throttled*, *late*, *unresolved* and *side_band_lost*.

*events*, *samples_by_event*
	The events' names, and their counts in the same order.

*start*, *end*, *start_ns*, *end_ns*
	The time covered, in RFC 3339 and on the sample clock. An open file ends at
	its last sample. perf's files reach from their first sample to their last, and
	know the wall clock only if recorded with *--clockid*.

*labels*, *notes*
	An object of the labels, and a list of departures from what was asked for.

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

A file of perfrecd must also be in time order and within the time that it
claims, have accounts that agree with its samples and loss records, announce
each thread before its first sample, list the build-ids of its mappings once it
is closed, and describe its tracepoints. perf.data has no checksum, so a changed
address or name goes unnoticed.

## doctor

Says what this machine allows, and how to mend what it does not: perf events
and the paranoid level, capabilities, kernel symbols, the PMU, tracefs, cgroups,
pressure information, locked memory, the limit of the sample rate, the store,
and whether the daemon answers. It changes nothing.

Each line begins with *ok*, with *warn* if recording works with less, or with
*FAIL*, which makes it exit 1. It tries things with its own privileges, so run
it as root to see what the service can do.

# SHIPPING

## ship [--once] [--check] [_OPTION_]...

Sends closed files, triggers' captures and symbols to the targets of the *[ship]*
section in *perfrecd.conf*(5), until it is stopped. perfrec-ship.service runs it.
It may be killed at any time, and resumes where it was.

*--config* _FILE_
	Read this, and conf.d/\*.conf beside it. The store is its *output*, unless
	*--store* names another.

*--check*
	Check the settings, list the targets, and send nothing.

*--once*
	Send what waits, and exit: with 1 if a target failed.

*--remote*, *--rclone-config*, *--pprof*, *--bandwidth*, *--interval*, *--state*
	Override the keys of these names.

*--clickhouse*, *--clickhouse-user*, *--clickhouse-password-file*, *--clickhouse-table*
	Likewise, for inserting the rows of *export* into ClickHouse. Without a
	file, the password is the systemd credential clickhouse-password.

# EXIT STATUS

0 when done, 1 after a failure, 2 for wrong usage.

# SEE ALSO

*perfrecd*(8), *perfrecd.conf*(5), *perf-report*(1), *perf-script*(1)

The manual is in docs/ of the source, and the Debian package has it in
/usr/share/doc/perfrecd/docs.
