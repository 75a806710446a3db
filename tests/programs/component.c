/* Prints "RANK NAME APPNUM SIZE HOST/GPU", where NAME is the first argument, APPNUM is MPI's number
 * for the program, and SIZE is counted by a reduction over the whole world. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, one = 1, size, *appnum, has_appnum;
    char host[256] = "";
    const char *gpu = getenv("GPURUN_GPU");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &has_appnum);
    MPI_Allreduce(&one, &size, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host - 1);
    printf("%d %s %d %d %s/%s\n", rank, argv[1], has_appnum ? *appnum : -1, size, host, gpu ? gpu : "none");
    return MPI_Finalize();
}
