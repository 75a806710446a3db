/* Calls the library from several threads, and asks CUDA which GPU its answer leads to. Prints
   "RANK UUID DEVICE CPUS", or the error. Arguments are gpu_ids and gpu_mem. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <gpurun.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_barrier_t placed;
static int device;
static cpu_set_t mask;

/* A thread that was running before the call. */
static void *bystander(void *unused) {
    cpu_set_t own;
    pthread_barrier_wait(&placed);
    sched_getaffinity(0, sizeof own, &own);
    assert(CPU_EQUAL(&own, &mask) && gpurun_device() == device);
    return unused;
}

int main(int argc, char **argv) {
    gpurun_options options = {.size = sizeof options, .gpu_ids = argc > 1 ? argv[1] : NULL, .gpu_mem = argc > 2 ? argv[2] : NULL};
    gpurun_placement place = {.size = sizeof place}, old = {.size = offsetof(gpurun_placement, sharers), .sharers = 777}, unset = {0};
    const char *before = getenv("CUDA_VISIBLE_DEVICES");
    unsigned char uuid[16];
    char text[40] = "";
    pthread_t thread;
    pthread_barrier_init(&placed, NULL, 2);
    pthread_create(&thread, NULL, bystander, NULL);

    assert(gpurun_attach(NULL, &unset) == GPURUN_BAD_ARGUMENT && strstr(gpurun_last_error(), "sizeof"));
    int status = gpurun_attach(&options, &place);
    if (status != 0) return printf("error %d: %s\n", status, gpurun_last_error()), 0;
    device = place.device;
    sched_getaffinity(0, sizeof mask, &mask);
    pthread_barrier_wait(&placed);
    pthread_join(thread, NULL);
    /* A program built with an older, shorter struct. */
    assert(gpurun_attach(NULL, &old) == 0 && old.device == device && old.sharers == 777);
    assert(getenv("CUDA_VISIBLE_DEVICES") == before);

    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    assert(((int (*)(unsigned))dlsym(cuda, "cuInit"))(0) == 0);
    assert(((int (*)(void *, int))dlsym(cuda, "cuDeviceGetUuid_v2"))(uuid, device) == 0);
    for (int i = 0; i < 16; i++) sprintf(text + strlen(text), i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", uuid[i]);
    assert(strcmp(text, place.uuid + 4) == 0);
    printf("%d %s %d %d\n", place.rank, text, device, CPU_COUNT(&mask));
    return 0;
}
