perfrecd.conf(5)

# NAME

perfrecd.conf - what perfrecd records, and within which budgets

# SYNOPSIS

_/etc/perfrecd/perfrecd.conf_++
_/etc/perfrecd/conf.d/\*.conf_

# DESCRIPTION

*perfrecd*(8) reads the main file, then the drop-ins in sorted order, then its flags. Later settings win.
*perfrecd --help* shows the path of the main file, and *perfrecd --check* the resulting settings.

In _conf.d_, perfrecd ignores names that begin with a dot, # or ~, or do not end in .conf.

A section may appear again, in the same file or a later one, to change some of its keys:

- *event* and *label* add to a list. To replace the list, begin with an empty *event =* or *label =*.
- *rotate* and *keep* each hold a time and a size, and one line sets only one of them. To limit the age alone, write
  *keep = none* and then *keep = 30d*.
- *freq* and *count* exclude each other in one file. In a later file or a flag, either replaces the other.
- Any other key replaces its earlier value. An empty value restores the default.

# SYNTAX

A file is UTF-8 text of sections and _KEY_ = _VALUE_ lines, with any line ending and with or without a BOM.

Indentation means nothing, and no line continues another. Keys and kinds of section may be in any case, and an
underscore stands for a hyphen. Non-breaking spaces count as spaces.

A # or ; begins a comment at the start of a line or value, or after a blank. To use either in a value, put single,
double or typographic quotes around the value, or around a label's part after the =. There are no escapes.

Sizes (64M, 1GiB, 1 GB) are powers of 1024. Durations are written as 90s, 1h30min or 7 days. Both need a unit. In
*rotate* and *keep*, 5m is refused as ambiguous: write 5min or 5M.

The limits are 64 KiB a line, 4 MiB a file, 1,024 drop-ins, and 16,384 sections and settings.

# THE [daemon] SECTION

Each key is also a flag of *perfrecd*(8). docs/running.md explains the budgets, and docs/symbols.md the symbol store.

*output* = _DIR_
	The absolute path of the store, the folder for all files. A change needs a restart. Default: _/var/lib/perfrecd_.

*memory-limit* = _SIZE_|auto
	Memory for samples that wait in queues, from 64K up. Default: auto, which is 64M plus 1M for each CPU.

*cpu-budget* = _N_%|none
	The share of all CPUs above which sampling rates are lowered. Default: 1%.

*socket* = _PATH_|auto
	The absolute path of the control socket, unless the service manager passes one. A change needs a restart.
	Default: auto, which is /run/perfrecd/control.

*keep-free* = _N_%|_SIZE_|none
	When free space is down to this, the store stops growing, and new files replace the oldest. Default: 5%.

*symbols* = none|tables|dwarf
	What to store for each sampled binary. tables stores its function names and, while there is room, the whole
	binary. dwarf adds its separate debug file. Default: tables.

*symbol-file-size* = _SIZE_
	The largest whole binary or debug file to store. A larger one is stored without its DWARF if it then fits.
	Otherwise only its function names are stored. Default: 256M.

*runtimes* = yes|no
	Whether unwound stacks get the frames of Python, Java and JavaScript, which are read from their processes' memory.
	With no, or with *symbols = none*, no BPF program runs and no such memory is opened.
	See docs/runtimes.md. Default: yes.

*max-captures* = _N_
	How many *perfrec capture* commands may run at once, from 0 to 16. Default: 4.

*captures-per-minute* = _N_
	How many captures may start in a minute, up to 600. Default: 60.

*capture-duration* = _TIME_
	The longest capture. Default: 1h.

*capture-freq* = _HZ_
	The highest rate of a capture's event. Default: 25000.

*capture-size* = _SIZE_
	A capture ends about a second after it reaches this size. Default: 1G.

*capture-stacks* = root|all
	Who may capture with *--call-graph dwarf*, which copies stacks to the disk: root, or all who may control the
	daemon. Default: root.

*label* = _KEY_=_VALUE_
	Stored in the files of every recording that has no label of that key.

# THE [recording NAME] SECTIONS

The name is that of the recording's folder: up to 64 letters, digits, dots, hyphens and underscores, beginning with
neither a dot nor a hyphen. The names captures, control, ship and symbols are reserved. Names that differ only in case
are one recording. There can be 64 recordings; if there is no such section, there is one named default.

*enabled* = yes|no
	Lets a drop-in switch the recording off. Default: yes.

The other keys are the long flags of *perfrecd*(8), which has their meanings and defaults: *event*, *freq*, *count*,
*call-graph*, *idle*, *off-cpu*, *stalls*, *cpu*, *cgroup*, *all-cgroups*, *mmap-pages*, *vitals*, *side-band*, *compress*, *rotate*, *keep*
and *label*. *idle*, *stalls*, *all-cgroups* and *vitals* take yes or no. *off-cpu* takes yes, no or a time.

# THE [trigger NAME] SECTIONS

A trigger fires when any of its thresholds is reached, on its schedule, and on *perfrec trigger* _NAME_. See
docs/incidents.md. There can be 128 triggers. Names are as for recordings, but none is reserved.

*cpu-pressure*, *memory-pressure*, *io-pressure* = [some|full] _N_%
	Fire if some tasks, or with full all tasks, were stalled for this share of the window.

*cpu-use* = _N_%|_N_ CPUs
	Fire if CPU use during the window reaches this share of all online CPUs, or this number of CPUs.

*memory-use* = _N_%
	Fire if this share of the cgroup's memory limit, or of the machine's memory, is in use. It implies *memory*.

*memory* = yes|no
	Run *perfrec capture --memory* during *after*, at the rate *freq*, and save that instead of the recording. It
	is limited to *cgroup*, or else to the recording's. See docs/memory.md. Default: no.

*window* = _TIME_
	The time over which thresholds are measured, from 1s to 1h. Default: 2s.

*cgroup* = _CGROUP_
	Measure the thresholds on this cgroup, whenever it exists, instead of the machine. The saved file is not
	limited to the cgroup, except with *memory*.

*every* = _TIME_, *jitter* = _TIME_
	Fire at each multiple of *every* in UTC, delayed by a random time up to *jitter*. *jitter* may not exceed *every*.

*recording* = _NAME_
	The recording to save from. Default: the one named default, or else the first.

*before* = _TIME_, *after* = _TIME_
	How much to save before and after the firing: up to 1h and 10min. One of them may be 0. The recording's
	*keep* must cover their sum. Default: 30s and 10s.

*freq* = _HZ_
	Sample the recording's events at this rate during *after*. Default: the recording's rate.

*cooldown* = _TIME_
	For this long after *after* ends, only the schedule can fire the trigger. Default: 5min.

*keep*, *label*, *enabled*
	As for a recording, with the same defaults.

*compress* = _LEVEL_|none
	Default: none.

# THE [ship] SECTION

*perfrec ship* reads this section when it starts. The daemon ignores it, so check it with *perfrec ship --check*.

*remote* = _NAME_:_PATH_|_FOLDER_
	Where *rclone*(1) puts files and symbols. Parameters, as in :s3,key=value:, are refused, since they could hold secrets.
	For a folder, perfrec-ship.service needs ReadWritePaths= in a drop-in.

*rclone-config* = _FILE_
	Default: the systemd credential rclone.conf, or else rclone's own choice.

*pprof* = yes|no
	Put a pprof profile beside each file that has samples. Default: no.

*clickhouse* = _URL_
	Insert stacks through this server's HTTP interface. The URL must have no user and no parameters.

*clickhouse-user* = _NAME_, *clickhouse-table* = _NAME_
	Default: default and perfrec.samples.

*clickhouse-password-file* = _FILE_
	The file's first line is the password. Default: the systemd credential clickhouse-password, if there is one.

*bandwidth* = _SIZE_|none
	Bytes per second, for each target. Default: none.

*interval* = _TIME_
	How often to look for new files. Most of the cost is in starting rclone, so a longer interval costs less. Default: 10min.

*state* = _FOLDER_
	Holds the record of what was sent, and the status for *perfrec metrics*. Default: /var/lib/perfrec-ship.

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

The pages of docs/ are in the source, and on Debian in /usr/share/doc/perfrecd/docs.
