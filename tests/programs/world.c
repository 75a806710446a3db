/* Prints "RANK of SIZE GPU", where SIZE is counted by a reduction over the whole world. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, one = 1, size;
    const char *gpu = getenv("GPURUN_GPU");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&one, &size, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d of %d %s\n", rank, size, gpu ? gpu : "none");
    return MPI_Finalize();
}
