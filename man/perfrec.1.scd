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

# SAVING A WINDOW OF TIME

# EXAMINING FILES AND THE MACHINE

# EXIT STATUS

0 when done, 1 after a failure, 2 for wrong usage.

# SEE ALSO

*perfrecd*(8), *perfrecd.conf*(5), *perf-report*(1), *perf-script*(1)
