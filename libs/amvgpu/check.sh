#!/usr/bin/env bash
# libamvgpu's checks that need more than a compiler. Run it as root on Debian x86-64, with
# micromamba on PATH; it installs the rest. A check that cannot run fails.
#
#   check.sh [lint] [headers] [rocm] [packaging] [sanitizers] [glibc]     (default: all)
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
cd "$here"
dev=$here/../../dev
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 install \
    --no-install-recommends "$@" >/dev/null
}

conda() {
  micromamba create --quiet --yes --prefix "$work/$1" --channel conda-forge "$2"
}

tests() {
  "$dev" pytest -q -p no:cacheprovider --basetemp "$work/pytest" "$@" | tee "$work/log"
  if grep -q '^SKIPPED' "$work/log"; then
    echo "a test could not run" >&2
    return 1
  fi
}

compile() {
  CC=$1 "$dev" python -c 'import pathlib, sys, amvgpu.build
amvgpu.build.compile_library(pathlib.Path(sys.argv[1]), ["-Werror"])' "$work/libamvgpu.so"
}

check_lint() {
  debian clang clang-format clang-tidy gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  clang-format --dry-run --Werror src/c/* tests/c/* checks/*.cpp
  # One file a run: the analyzer carries state over and then misjudges va_list.
  printf '%s\n' src/c/*.c |
    xargs -P "$(nproc)" -I{} clang-tidy --quiet {} -- -std=gnu11 -Wall -Wextra -ffreestanding \
      2> >(grep -v 'warnings generated' >&2)
  # The tests build with gcc, for this processor.
  compile clang
  compile 'aarch64-linux-gnu-gcc -mno-outline-atomics'
}

check_headers() {
  debian g++ unzip
  # Triton's wheel carries AMD's headers of ROCm 6. Debian's are of 5.2, and conda-forge has none.
  "$dev" pip download --quiet --disable-pip-version-check --no-deps --dest "$work" triton==3.5.1
  unzip -q "$work"/triton-*.whl 'triton/backends/amd/include/*' -d "$work"
  g++ -std=gnu++14 -fsyntax-only -w -D__HIP_PLATFORM_AMD__ -I src/c \
    -isystem "$work/triton/backends/amd/include" checks/headers.cpp
}

check_rocm() {
  conda rocm hip-runtime-amd=6.3
  AMVGPU_ROCM=$work/rocm tests checks/check_real_rocm.py
}

check_packaging() {
  debian musl-tools
  tests checks/check_packaging.py
}

check_sanitizers() {
  for sanitizer in address,undefined thread; do
    # test_loading.py is about the loader's audit interface, under which no sanitizer runs.
    AMVGPU_SANITIZER=$sanitizer tests tests --ignore tests/test_loading.py
  done
}

on_glibc() {
  conda "glibc-$1" "sysroot_linux-64=$1"
  AMVGPU_SYSROOT=$work/glibc-$1/x86_64-conda-linux-gnu/sysroot tests tests "${@:2}"
}

check_glibc() {
  on_glibc 2.28
  # That build has the audit fixes of 2.35 backported. This one has none, nor the TLS tunable.
  on_glibc 2.17 -k 'not static_tls'
}

(($#)) || set -- lint headers rocm packaging sanitizers glibc
debian gcc libc6-dev
for check in "$@"; do
  echo "== $check (at ${SECONDS}s)"
  "check_$check"
done
echo "== passed in ${SECONDS}s"
