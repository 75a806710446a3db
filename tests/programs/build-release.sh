#!/bin/bash
# Builds the command and the library of a commit of the checkout, unless FOLDER has them: build-release.sh COMMIT FOLDER TARGET_DIR
set -e
commit=$1
built=$2
target=$3
test -e "$built/libgpurun.so.1" && exit
rm -rf "$built"
mkdir -p "$built/source"
git archive "$commit" | tar -xm -C "$built/source"
# Without the checkout's own flags, as `cargo install --git` has compiled the dependencies there.
RUSTFLAGS='' cargo build -q --locked --manifest-path "$built/source/Cargo.toml" --target-dir "$target"
cp "$target/debug/gpurun" "$built"
cp "$target/debug/libgpurun.so" "$built/libgpurun.so.1"
