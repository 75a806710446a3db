/* Catches every signal that can be caught, and appends "NUMBER VALUE" to the file `got` for each.
   Makes the file `ready`, and exits with 7 once the file `end` exists. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static int got;

static void note(int number, siginfo_t *info, void *context) {
    (void)context;
    dprintf(got, "%d %d\n", number, info->si_code == SI_QUEUE ? info->si_value.sival_int : 0);
}

int main(void) {
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO};
    sigfillset(&action.sa_mask);
    got = open("got", O_WRONLY | O_CREAT | O_APPEND, 0644);
    for (int number = 1; number < NSIG; number++) sigaction(number, &action, NULL);
    close(creat("ready", 0644));
    for (time_t start = time(NULL); access("end", F_OK) != 0 && time(NULL) < start + 120;) usleep(10000);
    return 7;
}
