/* Each rank asks for its GPU, and rank 0 also lists the GPUs of its node.
 *
 *     mpicc device.c $(pkg-config --cflags --libs gpurun) -o device && mpirun -n 4 ./device
 */
#include <gpurun.h>
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    gpurun_placement place = {.size = sizeof place};
    gpurun_gpu gpus[16];
    MPI_Init(&argc, &argv);

    /* If you need only the number for cudaSetDevice, gpurun_device() is enough. */
    if (gpurun_attach(NULL, &place) != 0) {
        fprintf(stderr, "gpurun: %s\n", gpurun_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (place.warnings[0]) fprintf(stderr, "gpurun: %s\n", place.warnings);
    printf("rank %d: %s is device %d, shared by %d, CPUs %s\n", place.rank, place.uuid, place.device, place.sharers, place.cpus);

    int count = place.rank == 0 ? gpurun_gpus(gpus, sizeof gpus[0], 16) : 0;
    for (int i = 0; i < count && i < 16; i++)
        printf("GPU %d has %lld of %lld MiB free\n", gpus[i].index, (long long)gpus[i].free_mib, (long long)gpus[i].total_mib);
    return MPI_Finalize();
}
