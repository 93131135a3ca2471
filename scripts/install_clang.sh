#!/bin/sh
# Gets the compiler and the build tools that the tests need, or says how to.
set -eu
packages="clang-22 llvm-22-dev lld-22 clang-tools-22 libclang-rt-22-dev ccache sccache cmake meson openssl valgrind"

has_all() {
  for program in clang-22 llvm-config-22 ld.lld-22 clang-linker-wrapper-22 ccache sccache cmake meson openssl valgrind; do
    command -v "$program" >/dev/null || return 1
  done
  [ -f "$(llvm-config-22 --includedir)/llvm/Pass.h" ] &&
    [ -f "$(clang-22 -print-file-name="libclang_rt.asan-$(uname -m).so")" ]
}

if has_all; then
  exit 0
fi
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  echo "Installing $packages with apt-get, as the compiler tests need them."
  # One unreachable source fails the update, though the others are read.
  apt-get update -qq || true
  if DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages >/dev/null; then
    exit 0
  fi
fi
echo "The compiler tests will skip where they lack a tool. To run them all:"
echo "  sudo apt-get install $packages"
