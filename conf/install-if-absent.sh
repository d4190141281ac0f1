#!/bin/sh
# install-if-absent.sh SOURCE TARGET: install_data() would overwrite what the administrator has edited.
set -eu

target=${DESTDIR:-}$2
[ -e "$target" ] || [ -L "$target" ] || install -D -m 0644 "$1" "$target"
