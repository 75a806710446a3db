/* Prints all that this process inherited, a line for each thing. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void print_bytes(const char *what, const char *text) {
    printf("%s ", what);
    for (const unsigned char *byte = (const void *)text; *byte; byte++)
        printf(*byte < ' ' || *byte > '~' ? "\\x%02x" : "%c", *byte);
    printf("\n");
}

int main(int argc, char **argv) {
    char text[4096];
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        if (action.sa_handler == SIG_IGN) printf("ignored %d\n", number);
        if (sigismember(&blocked, number) == 1) printf("blocked %d\n", number);
    }
    for (int fd = 0; fd < 1024; fd++) {
        struct stat file;
        if (fstat(fd, &file) == 0) printf("descriptor %d type %o flags %o\n", fd, file.st_mode & S_IFMT, fcntl(fd, F_GETFL));
    }
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        getrlimit(resource, &limit);
        printf("limit %d %lu %lu\n", resource, limit.rlim_cur, limit.rlim_max);
    }
    int subreaper;
    prctl(PR_GET_CHILD_SUBREAPER, &subreaper);
    printf("umask %o\nnice %d\n", umask(0), getpriority(PRIO_PROCESS, 0));
    printf("personality %x\nsubreaper %d\n", personality(0xffffffff), subreaper);
    printf("children %d\n", waitpid(-1, NULL, WNOHANG) != -1);
    print_bytes("folder", getcwd(text, sizeof text));
    for (int i = 0; i < argc; i++) {
        snprintf(text, sizeof text, "argument %d", i);
        print_bytes(text, argv[i]);
    }
    for (char **variable = environ; *variable; variable++) print_bytes("variable", *variable);
    return 0;
}
