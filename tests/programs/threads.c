/* Prints "GPU THREADS CPUS": GPURUN_GPU, the number of OpenMP threads, and each CPU that one of
   them may run on. With -DATTACH it calls the library, and prints "GPU CPUS" of the placement. */
#define _GNU_SOURCE
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef ATTACH
#include <gpurun.h>

int main(void) {
    gpurun_placement place = {.size = sizeof place};
    if (omp_get_max_threads() < 1 || gpurun_attach(NULL, &place) != 0) return puts(gpurun_last_error()), 1;
    printf("%d %s default\n", place.gpu, place.cpus);
    if (*place.warnings) puts(place.warnings);
    return 0;
}
#else
int main(void) {
    cpu_set_t all;
    int threads = 0;
    CPU_ZERO(&all);
#pragma omp parallel
#pragma omp critical
    {
        cpu_set_t own;
        sched_getaffinity(0, sizeof own, &own);
        CPU_OR(&all, &all, &own);
        threads++;
    }
    printf("%s %d", getenv("GPURUN_GPU"), threads);
    const char *separator = " ";
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &all)) printf("%s%d", separator, cpu), separator = ",";
    printf("\n");
    return 0;
}
#endif
