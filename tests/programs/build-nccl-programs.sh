#!/bin/bash
# Builds ./nccl, which links NCCL, and ./solver, which also links CUDA 13 and a library in conda/lib.
set -e
libraries=(lib/libcudart.so.13 lib/libnccl.so.2 conda/lib/libhdf5.so.9)
mkdir -p conda/lib
for library in "${libraries[@]}"; do
    cc -shared -xc /dev/null -o "$library" -Wl,-soname,"${library##*/}"
done
echo 'int main(void) { return 0; }' >main.c
cc main.c -o nccl -Wl,--no-as-needed lib/libnccl.so.2
cc main.c -o solver -Wl,--no-as-needed "${libraries[@]}"
