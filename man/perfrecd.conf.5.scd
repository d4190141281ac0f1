perfrecd.conf(5)

# NAME

perfrecd.conf - what perfrecd records, and within which budgets

# SYNOPSIS

_/etc/perfrecd/perfrecd.conf_++
_/etc/perfrecd/conf.d/\*.conf_

# DESCRIPTION

*perfrecd*(8) reads the main file, then the drop-ins in sorted order, then its flags. Later settings win.
*perfrecd --check* validates them without privileges, and shows what they amount to.

In _conf.d_, names that begin with a dot, # or ~, or do not end in .conf, are ignored. That covers the copies that
editors and package managers leave.

A repeated section continues, in the same file or a later one. *event* and *label* add to a list; other keys replace
their value. An empty value restores the default, and empties a list.

# SYNTAX

A file is UTF-8 text of sections and _KEY_ = _VALUE_ lines, with any line ending and with or without a BOM.

Indentation means nothing, and no line continues another. Keys and kinds of section may be in any case, and an
underscore stands for a hyphen. Non-breaking spaces count as spaces.

A # or ; begins a comment at the start of a line or value, or after a blank. Quotes protect them: put single, double or
typographic ones round the value, or round a label's part after the =. There are no escapes.

Sizes (64M, 1GiB, 1 GB) are powers of 1024. Durations are written as 90s, 1h30min or 7 days. Both need a unit. Where
either fits, 5m is refused: write 5min or 5M.

The limits are 64 KiB a line, 4 MiB a file, 1,024 drop-ins, and 16,384 sections and settings.

# THE [daemon] SECTION

Each key is also a flag of *perfrecd*(8).

*output* = _DIR_
	The absolute path of the store. A change needs a restart. Default: _/var/lib/perfrecd_.

*memory-limit* = _SIZE_|auto
	Memory for samples that wait in queues, from 64K up. Default: auto, which is 64M plus 1M for each CPU.

*cpu-budget* = _N_%|none
	The share of all CPUs above which sampling rates are lowered. Default: 1%.

*socket* = _PATH_|auto
	The absolute path of the control socket, unless the service manager passes one. A change needs a restart.
	Default: auto, which is /run/perfrecd/control.

*keep-free* = _N_%|_SIZE_|none
	The free space that the store does not grow into. Below it, new files replace the oldest files of recordings.
	Nothing is deleted for other programs, and a small store may still grow to 64M or half of what is free.
	Default: 5%.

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
	A capture ends within a second or so of taking this much disk. Default: 1G.

*capture-stacks* = root|all
	Who may capture with *--call-graph dwarf*, which copies stacks to the disk: root, or all who may give the daemon
	orders. Default: root.

*label* = _KEY_=_VALUE_
	Stored in the files of every recording that has no label of that key.

# THE [recording NAME] SECTIONS

The name is that of the recording's folder: up to 64 letters, digits, dots, hyphens and underscores, beginning with
neither a dot nor a hyphen. The names captures, control, ship and symbols are reserved. Names that differ only in case
are one recording. There can be 64 recordings; if there is no such section, there is one named default.

*enabled* = yes|no
	Lets a drop-in switch the recording off.

The other keys are the long flags of a recording in *perfrecd*(8), which has their meanings and defaults.

*event* = _EVENT_, *freq* = _HZ_|max, *count* = _PERIOD_
	What is sampled, and how often. A recording can have 1,024 events.

*call-graph* = fp|unwind|dwarf|lbr|none
	How stacks are taken.

*idle* = yes|no, *off-cpu* = yes|no|_TIME_
	Whether to record the idle loop, and sleeping threads. For *off-cpu*, yes means 1ms.

*cpu* = _CPUS_, *cgroup* = _CGROUP_
	Where to sample.

*mmap-pages* = _PAGES_|_SIZE_
	The size of each CPU's ring.

*side-band* = needed|all, *all-cgroups* = yes|no, *label* = _KEY_=_VALUE_
	What a file holds beside the samples.

*compress* = _LEVEL_|none, *rotate* = _TIME_|_SIZE_, *keep* = _TIME_|_SIZE_|none
	How files are written, and how many stay.

Give *rotate* or *keep* twice to set both the time and the size. *freq* and *count* exclude each other in one file; in
a later file or a flag, either replaces the other.

# THE [trigger NAME] SECTIONS

A trigger saves the time before and after an instant as one file in _captures/NAME/_. It fires when any of its
thresholds is reached, on its schedule, and on *perfrec trigger* _NAME_. There can be 128. Names are as for recordings,
and none is reserved.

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
	Fire at each multiple of this time in UTC, later by a random part of the jitter, which may not be the longer.

*recording* = _NAME_
	What is saved. Default: the one named default, or else the first.

*before* = _TIME_, *after* = _TIME_
	Up to 1h and 10min; one of them may be 0. The recording's *keep* must hold both together. Default: 30s and 10s.

*freq* = _HZ_
	Sample the recording's events at this rate for the time after. Samples carry their periods, so weights stay
	right. Default: the recording's rate.

*cooldown* = _TIME_
	For so long after the end of a capture, only the schedule fires. Default: 5min.

*keep*, *label*, *enabled*
	As for a recording. Each trigger has its own budget. *keep-free* can shorten a new capture, but deletes none.
	Default: 7d and 1G.

*compress* = _LEVEL_|none
	Default: none.

# THE [ship] SECTION

For *perfrec ship*, which reads it when it starts. The daemon passes over it;
check it with *perfrec ship --check*.

*remote* = _NAME_:_PATH_|_FOLDER_
	Where *rclone*(1) puts files and symbols. Parameters in it, as in
	:s3,key=value:, are refused, since they could hold secrets. For a folder,
	perfrec-ship.service needs ReadWritePaths= in a drop-in.

*rclone-config* = _FILE_
	Default: the systemd credential rclone.conf, or else rclone's own choice.

*pprof* = yes|no
	Put a symbolised pprof profile beside each file that has samples. Default: no.

*clickhouse* = _URL_
	Insert symbolised stacks through this server's HTTP interface. The URL has no user and no parameters.

*clickhouse-user* = _NAME_, *clickhouse-table* = _NAME_
	Default: default and perfrec.samples.

*clickhouse-password-file* = _FILE_
	Its first line is the password. Default: the systemd credential clickhouse-password, if there is one.

*bandwidth* = _SIZE_|none
	Bytes per second, for each target. Default: none.

*interval* = _TIME_
	Between looks at the store. Most of the cost is that of starting rclone, so a longer time costs less. Default: 10min.

*state* = _FOLDER_
	Where to remember what was sent, and the status that *perfrec metrics* prints. Default: /var/lib/perfrec-ship.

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

*perfrecd*(8), *perfrec*(1), *perf-record*(1)
