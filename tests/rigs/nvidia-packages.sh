#!/bin/bash
# Downloads three versions of NVIDIA's driver from Debian's non-free component, and installs nothing.
#
#   nvidia-packages.sh DIR
#
# For each of bookworm (535), trixie (550) and tesla (470, without MPS), DIR/NAME/packages gets the
# .deb files, DIR/NAME/tree their contents, and DIR/NAME/version the driver's version. They are
# under NVIDIA's licence: do not commit them.
set -euo pipefail

readonly PACKAGES=(libcuda1 libnvidia-ml1 libnvidia-ptxjitcompiler1 nvidia-smi nvidia-cuda-mps)
readonly TESLA_PACKAGES=(libnvidia-tesla-470-{cuda1,ml1,ptxjitcompiler1} nvidia-tesla-470-smi)

die() { echo "nvidia-packages.sh: $*" >&2; exit 125; }

(($# == 1)) || die "usage: nvidia-packages.sh DIR"
folder=$(realpath -m "$1")
work=$folder.partial
# shellcheck disable=SC2016 # apt's own placeholder
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
[[ -n $mirror ]] || die "apt knows no Debian mirror; run apt-get update"

rm -rf "$work"
mkdir -p "$work/apt/lists/partial"
for suite in bookworm trixie; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite non-free"
done >"$work/apt/sources.list"
apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::sourcelist="$work/apt/sources.list"
    -o Dir::Etc::sourceparts=- -o Dir::State::Lists="$work/apt/lists" -o Dir::Cache="$work/apt")
"${apt[@]}" update

# fetch NAME SUITE PACKAGE...
fetch() (
    mkdir -p "$work/$1/packages"
    cd "$work/$1/packages"
    packages=("${@:3}")
    "${apt[@]}" download "${packages[@]/%//$2}"
    for package in *.deb; do dpkg -x "$package" ../tree; done
    dpkg-deb -f ./*cuda1_*.deb Version | cut -d- -f1 >../version
)
fetch bookworm bookworm "${PACKAGES[@]}"
fetch trixie trixie "${PACKAGES[@]}"
fetch tesla bookworm "${TESLA_PACKAGES[@]}"
rm -rf "$work/apt" "$folder"
mv "$work" "$folder"
