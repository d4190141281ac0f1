#!/bin/sh
# Runs each script that the host names on the port, and answers with its exit status.
export HOME=/tmp LC_ALL=C
until [ -c "${port:-}" ]; do
        for port in /dev/vport*p1; do :; done
done
exec 3<>"$port"
echo ready >&3
while read -r job <&3; do
        sh -e "$job" >"$job.out" 2>"$job.err" </dev/null 3>&-
        echo "$?" >&3
done
