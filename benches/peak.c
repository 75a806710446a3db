/* Prints the most memory, in KiB, that this process has had, which includes its time as a wrapper. */
#include <stdio.h>
#include <sys/resource.h>

int main(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) || printf("%ld\n", usage.ru_maxrss) < 0;
}
