/* load WHAT SECONDS [ORDINAL]: opens a GPU, unless the ordinal is -1, and then for that long does
   one thing: sleep, spin, threads (two that spin), poll (in CUDA) or write (to disk). Built with
   -DWITH_MPI, only rank 0 does so, and the others wait for it in a barrier. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static volatile int done;
static const char *what;
static void *cuda;

static void *work(void *unused) {
    static char block[1 << 16];
    int file = strcmp(what, "write") ? -1 : open("load.data", O_WRONLY | O_CREAT | O_DSYNC, 0600);
    int (*synchronize)(void) = strcmp(what, "poll") ? NULL : dlsym(cuda, "cuCtxSynchronize");
    while (!done) {
        if (synchronize) synchronize();
        if (file >= 0 && pwrite(file, block, sizeof block, 0) < 0) exit(1);
    }
    return unused;
}

int main(int argc, char **argv) {
    int device = atoi(argc > 3 ? argv[3] : getenv("GPURUN_DEVICE")), rank = 0;
    void *context;
    pthread_t threads[2];
    what = argv[1];
    cuda = dlopen("libcuda.so.1", RTLD_NOW);
    if (device >= 0 && (((int (*)(unsigned))dlsym(cuda, "cuInit"))(0) ||
                        ((int (*)(void **, int))dlsym(cuda, "cuDevicePrimaryCtxRetain"))(&context, device)))
        return 1;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank > 0) return MPI_Barrier(MPI_COMM_WORLD) || MPI_Finalize();
#endif
    int count = !strcmp(what, "threads") ? 2 : strcmp(what, "sleep") != 0;
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    usleep(atof(argv[2]) * 1e6);
    done = 1;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
#ifdef WITH_MPI
    return MPI_Barrier(MPI_COMM_WORLD) || MPI_Finalize();
#endif
    return rank;
}
