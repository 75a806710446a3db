#!/bin/bash
# Installs the checkout, which is the working folder, in FOLDER/from-path and FOLDER/from-git: cargo-install.sh FOLDER TARGET_DIR
set -e
folder=$1
target=$2
cargo install -q --locked --path . --root "$folder/from-path"

# The repository is a copy of the working tree, so that uncommitted work is tested too.
copy=$folder/repository
home=$folder/cargo-home
mkdir "$copy" "$home"
cp -r Cargo.* build.rs src examples benches tests "$copy"
git -C "$copy" init -q
git -C "$copy" add .
git -C "$copy" -c user.name=test -c user.email=test@localhost commit -qm copy

for part in registry config.toml; do ln -s "${CARGO_HOME:-$HOME/.cargo}/$part" "$home"; done
find "$home" -xtype l -delete
CARGO_HOME=$home cargo install -q --locked --debug --git "file://$copy" --root "$folder/from-git" --target-dir "$target"
