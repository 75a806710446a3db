/* Reads the stand-in NVML through NVIDIA's own nvml.h, so that a wrong struct or signature shows. */
#include <nvml.h>
#include <stdio.h>

#define OK(call) if ((call) != NVML_SUCCESS) return printf("failed: %s\n", #call), 1

int main(void) {
    unsigned count;
    if (nvmlDeviceGetCount(&count) != NVML_ERROR_UNINITIALIZED) return 1;
    OK(nvmlInit());
    OK(nvmlDeviceGetCount(&count));
    for (unsigned i = 0; i < count; i++) {
        nvmlDevice_t device;
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        nvmlPciInfo_t pci;
        nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
        nvmlComputeMode_t mode;
        nvmlProcessInfo_t processes[4];
        nvmlIntNvLinkDeviceType_t far_end;
        unsigned long cpus;
        unsigned running = 0;
        OK(nvmlDeviceGetHandleByIndex(i, &device));
        OK(nvmlDeviceGetUUID(device, uuid, sizeof uuid));
        OK(nvmlDeviceGetPciInfo(device, &pci));
        OK(nvmlDeviceGetMemoryInfo_v2(device, &memory));
        OK(nvmlDeviceGetComputeMode(device, &mode));
        OK(nvmlDeviceGetCpuAffinity(device, 1, &cpus));
        OK(nvmlDeviceGetNvLinkRemoteDeviceType(device, 0, &far_end));
        if (nvmlDeviceGetComputeRunningProcesses(device, &running, NULL) != NVML_ERROR_INSUFFICIENT_SIZE) return 1;
        OK(nvmlDeviceGetComputeRunningProcesses(device, &running, processes));
        printf("%s %s %llu %d %lu %d %u %llu\n", uuid, pci.busId, memory.free >> 20, mode == NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
               cpus, far_end == NVML_NVLINK_DEVICE_TYPE_SWITCH, processes[1].pid, processes[1].usedGpuMemory >> 20);
    }
    return nvmlShutdown();
}
