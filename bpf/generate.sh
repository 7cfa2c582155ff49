#!/bin/sh
# Compiles src/ and writes the objects and their Go bindings to DIR (default: here).
# Needs Debian's clang-14, llvm-14 and libbpf-dev.
set -eu
cd "$(dirname "$0")"
out=${1:-.}

go tool bpf2go -cc clang-14 -strip llvm-strip-14 -go-package bpf -output-dir "$out" filter src/filter.c \
	-- -mcpu=v3 -Wall -Werror -I"/usr/include/$(uname -m)-linux-gnu"
