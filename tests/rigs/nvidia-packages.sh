#!/bin/bash
# Downloads two versions of NVIDIA's driver from Debian's non-free component, and installs nothing.
#
#   nvidia-packages.sh DIR
#
# For each suite, DIR/SUITE/packages gets the .deb files, DIR/SUITE/tree their contents, and
# DIR/SUITE/version the driver's version. They are under NVIDIA's licence: do not commit them.
set -euo pipefail

readonly SUITES=(bookworm trixie)
readonly PACKAGES=(libcuda1 libnvidia-ml1 libnvidia-ptxjitcompiler1 nvidia-smi nvidia-cuda-mps)

die() { echo "nvidia-packages.sh: $*" >&2; exit 125; }

(($# == 1)) || die "usage: nvidia-packages.sh DIR"
folder=$(realpath -m "$1")
work=$folder.partial
# shellcheck disable=SC2016 # apt's own placeholder
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
[[ -n $mirror ]] || die "apt knows no Debian mirror; run apt-get update"

rm -rf "$work"
mkdir -p "$work/apt/lists/partial"
for suite in "${SUITES[@]}"; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite non-free"
done >"$work/apt/sources.list"
apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::sourcelist="$work/apt/sources.list"
    -o Dir::Etc::sourceparts=- -o Dir::State::Lists="$work/apt/lists" -o Dir::Cache="$work/apt")
"${apt[@]}" update

for suite in "${SUITES[@]}"; do
    mkdir -p "$work/$suite/packages"
    cd "$work/$suite/packages"
    "${apt[@]}" download "${PACKAGES[@]/%//$suite}"
    for package in *.deb; do dpkg -x "$package" ../tree; done
    dpkg-deb -f libcuda1_*.deb Version | cut -d- -f1 >../version
done
rm -rf "$work/apt" "$folder"
mv "$work" "$folder"
