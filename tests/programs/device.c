/* Asks CUDA which GPU this rank really has. Prints "RANK UUID VISIBLE MPS", the UUID without its
   prefix. The ordinal is the argument, or else GPURUN_DEVICE. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define CALL(name, types, ...) \
    if ((status = ((int(*) types)dlsym(cuda, #name))(__VA_ARGS__))) return fprintf(stderr, #name " gave %d\n", status), 1

int main(int argc, char **argv) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    int status, count, mps, device = atoi(argc > 1 ? argv[1] : getenv("GPURUN_DEVICE"));
    unsigned char uuid[16];
    if (!cuda) return fprintf(stderr, "%s\n", dlerror()), 1;
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGetCount, (int *), &count);
    CALL(cuDeviceGetUuid_v2, (void *, int), uuid, device);
    CALL(cuDeviceGetAttribute, (int *, int, int), &mps, 133, device);
    printf("%s ", getenv("GPURUN_RANK"));
    for (int i = 0; i < 16; i++) printf(i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", uuid[i]);
    printf(" %d %d\n", count, mps);
    return 0;
}
