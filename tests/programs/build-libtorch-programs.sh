#!/bin/bash
# Builds a stand-in libtorch, ./kept with both of its halves, and ./dropped without the CUDA half.
set -e
for half in cpu cuda; do
    echo "int $half(void) { return 0; }" | cc -shared -xc - -o lib/libtorch_$half.so
done
echo 'int cpu(void); int main(void) { return cpu(); }' >main.c
cc main.c -o dropped -Llib -Wl,--as-needed -ltorch_cpu -ltorch_cuda
cc main.c -o kept -Llib -Wl,--no-as-needed -ltorch_cpu -ltorch_cuda
