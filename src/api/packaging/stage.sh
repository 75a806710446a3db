#!/bin/bash
# stage.sh BUILD TREE [--bundle]: lays out an installation in TREE from cargo's folder BUILD.
# Nothing in it names its own place, so it can be moved. --bundle adds hwloc's library.
set -euo pipefail
umask 022

build=$1 tree=$2 api=$(dirname "$0")/..
version=$("$build/gpurun" --version | cut -d' ' -f2)

# put FILE PLACE: copies a text file into the tree, with the version filled in.
put() {
    mkdir -p "$(dirname "$tree/$2")"
    sed "s/@VERSION@/$version/" "$1" >"$tree/$2"
}

rm -rf "$tree"
install -D "$build/gpurun" "$tree/bin/gpurun"
install tests/test-gpu.sh "$tree/bin/gpurun-test-gpu"
install -D "$build/libgpurun.so" "$tree/lib/libgpurun.so.1"
ln -s libgpurun.so.1 "$tree/lib/libgpurun.so"
for file in "$api"/gpurun.{h,f90}; do put "$file" "include/${file##*/}"; done
for file in "$api"/python/gpurun/*.*; do put "$file" "lib/python/gpurun/${file##*/}"; done
for file in "$api"/packaging/*.cmake; do put "$file" "lib/cmake/gpurun/${file##*/}"; done
# The manual, with all that it links to and the saved node that its examples read.
for file in README.md LICENSE-* docs/* slurm/* examples/*.* examples/{heat,sites}/*; do
    put "$file" "share/doc/gpurun/$file"
done
chmod +x "$tree"/share/doc/gpurun/{slurm,examples}/*.sh
put "$api/packaging/gpurun.pc" lib/pkgconfig/gpurun.pc
put "$api/packaging/modulefile" "share/modulefiles/gpurun/$version"
"$build/gpurun" --internal=manuals "$tree/share"

if [[ ${3:-} == --bundle ]]; then
    hwloc=$(pkg-config --variable=libdir hwloc)/libhwloc.so.15
    # In a folder of its own, so that it does not replace the hwloc of other programs.
    install -D "$hwloc" "$tree/lib/gpurun/${hwloc##*/}"
    for licence in /usr/share/doc/libhwloc*/copyright /usr/share/licenses/hwloc*/COPYING; do
        [[ ! -f $licence ]] || put "$licence" share/doc/gpurun/LICENSE-hwloc
    done
    # The tarball also goes to systems that keep libc elsewhere, so its command searches for it.
    # shellcheck disable=SC2016 # expanded by the dynamic loader
    patchelf --remove-needed '/$LIB/libc.so.6' "$tree/bin/gpurun"
    # The command finds the bundled hwloc by itself.
    # shellcheck disable=SC2016 # expanded by the dynamic loader
    patchelf --set-rpath '$ORIGIN/../lib/gpurun' "$tree/lib/libgpurun.so.1"
fi
