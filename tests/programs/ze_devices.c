/* Prints GPURUN_DEVICE, and for each device that Level Zero shows, its number of tiles. */
#include <level_zero/ze_api.h>
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    const char *own = getenv("GPURUN_DEVICE");
    ze_driver_handle_t driver;
    ze_device_handle_t devices[64];
    uint32_t drivers = 1, count = 0;
    printf("%s", own ? own : "-");
    if (zeInit(ZE_INIT_FLAG_GPU_ONLY) == 0 && zeDriverGet(&drivers, &driver) == 0 &&
        zeDeviceGet(driver, &count, NULL) == 0 && zeDeviceGet(driver, &count, devices) != 0)
        return 1;
    for (uint32_t device = 0; device < count; device++) {
        uint32_t tiles = 0;
        zeDeviceGetSubDevices(devices[device], &tiles, NULL);
        printf(" %u", tiles ? tiles : 1);
    }
    printf("\n");
    return 0;
}
