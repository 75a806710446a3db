"""Prints what nvml_header.c prints, through NVIDIA's Python bindings."""

import pynvml as nv

nv.nvmlInit()
for index in range(nv.nvmlDeviceGetCount()):
    device = nv.nvmlDeviceGetHandleByIndex(index)
    process = nv.nvmlDeviceGetComputeRunningProcesses(device)[1]
    far_end = nv.nvmlDeviceGetNvLinkRemoteDeviceType(device, 0)
    print(
        nv.nvmlDeviceGetUUID(device),
        nv.nvmlDeviceGetPciInfo(device).busId,
        nv.nvmlDeviceGetMemoryInfo(device, nv.nvmlMemory_v2).free >> 20,
        int(nv.nvmlDeviceGetComputeMode(device) == nv.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS),
        nv.nvmlDeviceGetCpuAffinity(device, 1)[0],
        int(far_end == nv.NVML_NVLINK_DEVICE_TYPE_SWITCH),
        process.pid,
        process.usedGpuMemory >> 20,
    )
nv.nvmlShutdown()
