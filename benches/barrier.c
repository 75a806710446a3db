/* The least that a tool can do which plans for a whole node: wait for all of its ranks, bind, and exec. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int number(const char *of_mpich, const char *of_open_mpi) {
    const char *value = getenv(of_mpich);
    return atoi(value ? value : getenv(of_open_mpi));
}

int main(int argc, char **argv) {
    int rank = number("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK");
    int ranks = number("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "barrier-%d", getppid());
    int line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(line, (struct sockaddr *)&address, sizeof address) == 0) {
        listen(line, ranks);
        int followers[ranks];
        for (int i = 1; i < ranks; i++) followers[i] = accept4(line, NULL, NULL, SOCK_CLOEXEC);
        for (int i = 1; i < ranks; i++) close(followers[i]);
    } else {
        char nothing;
        while (connect(line, (struct sockaddr *)&address, sizeof address) != 0) usleep(100);
        if (read(line, &nothing, 1) != 0) return 1;
    }

    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(rank % sysconf(_SC_NPROCESSORS_ONLN), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    return argc < 2 || execv(argv[1], argv + 1);
}
