/* Prints the rank, its GPURUN_DEVICE, and the PCI address of each device that HIP shows. */
#include <stdio.h>
#include <stdlib.h>

int hipGetDeviceCount(int *count);
int hipDeviceGetPCIBusId(char *text, int length, int device);

int main(void)
{
    const char *rank = getenv("GPURUN_RANK"), *own = getenv("GPURUN_DEVICE");
    int count = 0;
    printf("%s %s", rank ? rank : "-", own ? own : "-");
    if (hipGetDeviceCount(&count) != 0)
        count = 0;
    for (int device = 0; device < count; device++) {
        char address[32];
        if (hipDeviceGetPCIBusId(address, sizeof address, device) != 0)
            return 1;
        printf(" %s", address);
    }
    printf("\n");
    return 0;
}
