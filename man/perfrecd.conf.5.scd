perfrecd.conf(5)

# NAME

perfrecd.conf - what perfrecd records, and within which budgets

# SYNOPSIS

_/etc/perfrecd/perfrecd.conf_++
_/etc/perfrecd/conf.d/\*.conf_

# DESCRIPTION

*perfrecd*(8) reads the main file, then the drop-ins in sorted order, then its flags. Later settings win.
*perfrecd --check* validates them without privileges, and shows what they amount to.

A file is UTF-8 text of sections and _KEY_ = _VALUE_ lines of up to 64 KiB. Indentation and the case of keys mean
nothing. A # or ; begins a comment at the start of a line or value, or after a blank, unless the value is in quotes.

A repeated section continues. *event* and *label* add to a list; other keys replace their value. An empty value
restores the default.

Sizes (64M, 1GiB, 1 GB) are powers of 1024. Durations are written as 90s, 1h30min or 7 days. Both need a unit.

# THE [daemon] SECTION

*output* = _DIR_
	The absolute path of the store. Default: _/var/lib/perfrecd_.

*memory-limit* = _SIZE_|auto
	Memory for samples that wait in queues. Default: auto.

*cpu-budget* = _N_%|none
	The share of all CPUs above which sampling rates are lowered. Default: 1%.

*socket* = _PATH_|auto
	The control socket, unless the service manager passes one. A change needs a
	restart. Default: /run/perfrecd/control.

*keep-free* = _N_%|_SIZE_|none
	What is left free on the store's file system. Default: 5%.

*symbols* = none|tables|dwarf
	Unless none, each binary that a sample touched is kept in the store's folder
	_symbols_. Of its separate debug file, tables keeps all but DWARF, and dwarf
	keeps all. Default: tables.

*symbol-file-size* = _SIZE_
	A larger binary or debug file is kept without its DWARF if that makes it fit,
	and otherwise not at all. Default: 256M.

*max-captures* = _N_
	The captures that clients may have at once, from 0 to 16. Default: 4.

*captures-per-minute* = _N_
	How many captures clients may start, up to 600. Default: 60.

*capture-duration* = _TIME_
	The longest capture. Default: 1h.

*capture-freq* = _HZ_
	The highest rate of a capture's event. Default: 25000.

*capture-size* = _SIZE_
	A capture ends once it takes this much disk. Default: 1G.

*capture-stacks* = root|all
	Who may capture with *--call-graph dwarf*, which copies stacks to the disk.
	Default: root.

*label* = _KEY_=_VALUE_
	Stored in the files of every recording that has no label of that key.

# THE [recording NAME] SECTIONS

The name is that of the recording's folder: up to 64 letters, digits, dots, hyphens and underscores, beginning with
neither a dot nor a hyphen. The names captures, control, ship and symbols are reserved. If there is no such section,
there is one recording named default.

*enabled* = yes|no
	Lets a drop-in switch the recording off.

*event* = _EVENT_
	What to sample, in perf's spelling. Default: cycles, or cpu-clock without a PMU.

*freq* = _HZ_, *count* = _PERIOD_
	Samples per second and CPU, or events per sample. They exclude each other in one file; in a later file,
	either replaces the other. Default: 99 Hz, and every hit of a tracepoint.

*call-graph* = fp|unwind|dwarf|lbr|none
	Default: fp.

*idle* = yes|no
	Keep time and cycle samples of idle CPUs. Default: no.

*off-cpu* = yes|no|_TIME_
	Also record sleeps that are longer than this; yes means 1ms. See *--off-cpu*
	in *perfrecd*(8). Default: no.

*cpu* = _CPUS_
	Only these CPUs, such as 0-3,8.

*cgroup* = _CGROUP_
	Only this cgroup and those below it.

*all-cgroups* = yes|no
	Keep the cgroup field in uncompressed files too. Default: no.

*mmap-pages* = _PAGES_|_SIZE_
	The size of each CPU's ring.

*side-band* = needed|all
	Which records of tasks and mappings a file gets. Default: all with a sched tracepoint, otherwise needed.

*compress* = _LEVEL_|none
	The zstd level. Default: 3.

*rotate* = _TIME_|_SIZE_
	When a new file begins. Give it twice to set both. Default: 60s and 64M.

*keep* = _TIME_|_SIZE_|none
	How much is kept. Give it twice to set both; none or infinity lifts both limits. Default: 7d and 1G.

*label* = _KEY_=_VALUE_
	Stored in every file.

# THE [trigger NAME] SECTIONS

A trigger saves the time before and after an instant as one file in _captures/NAME/_. It fires when any of its
thresholds is reached, on its schedule, and on *perfrec trigger* _NAME_. There can be 128.

*cpu-pressure*, *memory-pressure*, *io-pressure* = [some|full] _N_%
	The share of the window in which some tasks, or with full all of them, were stalled.

*cpu-use* = _N_%|_N_ CPUs
	CPU time during the window, as a share of all online CPUs or as a number of them.

*window* = _TIME_
	For the thresholds; from 1s to 1h. Default: 2s.

*cgroup* = _CGROUP_
	The thresholds are about this cgroup of the unified hierarchy, whenever it exists, and not about the
	machine. The file still has all that the recording has.

*every* = _TIME_, *jitter* = _TIME_
	Fire at each multiple of this time in UTC, later by a random part of the jitter.

*recording* = _NAME_
	What is saved. Default: the one named default, or else the first.

*before* = _TIME_, *after* = _TIME_
	Up to 1h and 10min; one of them may be 0. Default: 30s and 10s.

*freq* = _HZ_
	Sample the recording's events at this rate for the time after.

*cooldown* = _TIME_
	For so long after the end of a capture, only the schedule fires. Default: 5min.

*keep*, *label*, *enabled*
	As for a recording. Each trigger has its own budget. Default: 7d and 1G.

*compress* = _LEVEL_|none
	Default: none.

# THE [ship] SECTION

For *perfrec ship*, which reads it when it starts. The daemon passes over it;
check it with *perfrec ship --check*.

*remote* = _NAME_:_PATH_|_FOLDER_
	Where *rclone*(1) puts files and symbols. Parameters in it, as in
	:s3,key=value:, are refused, since they could hold secrets.

*rclone-config* = _FILE_
	Default: the systemd credential rclone.conf, or else rclone's own choice.

*pprof* = yes|no
	Put a symbolised pprof profile beside each file. Default: no.

*clickhouse* = _URL_
	Insert symbolised stacks through this server's HTTP interface.

*clickhouse-user* = _NAME_, *clickhouse-table* = _NAME_
	Default: default and perfrec.samples.

*clickhouse-password-file* = _FILE_
	Default: the systemd credential clickhouse-password, if there is one.

*bandwidth* = _SIZE_|none
	Bytes per second, for each target. Default: none.

*interval* = _TIME_
	Between looks at the store. Default: 10min.

*state* = _FOLDER_
	Where to remember what was sent. Default: /var/lib/perfrec-ship.

# EXAMPLE

A drop-in that replaces the default recording with one of a single service:

```
[recording default]
enabled = no

[recording web]
cgroup = system.slice/nginx.service
freq = 499
keep = 2d
```

# SEE ALSO

*perfrecd*(8), *perf-record*(1)
