/* The kernel's side of /dev/kfd, for LD_PRELOAD in a tree of tests/rigs/with-tree.sh.
 *
 * It is enough for AMD's real runtime to start, list its devices, allocate and load code. Nothing
 * runs, so a copy or a kernel never ends. A node's file "available" answers for its free memory. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/kfd_ioctl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAX_NODES 256
#define AI_FAMILY 141

static int is_under(int fd, const char *prefix)
{
    char link[32], file[64] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, file, sizeof file - 1) > 0 && strncmp(file, prefix, strlen(prefix)) == 0;
}

/* A number in one of a node's files, or -1. */
static long long node_number(int node, const char *name)
{
    char path[128];
    long long number = -1;
    snprintf(path, sizeof path, "/sys/class/kfd/kfd/topology/nodes/%d/%s", node, name);
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%lld", &number) != 1)
            number = -1;
        fclose(file);
    }
    return number;
}

static void list_apertures(struct kfd_ioctl_get_process_apertures_new_args *request)
{
    struct kfd_process_device_apertures *list = (void *)request->kfd_process_device_apertures_ptr;
    unsigned count = 0;
    for (int node = 0; node < MAX_NODES && count < request->num_of_nodes; node++) {
        long long id = node_number(node, "gpu_id");
        if (id <= 0)
            continue;
        list[count++] = (struct kfd_process_device_apertures){
            .gpu_id = id,
            .lds_base = 1ull << 48,
            .lds_limit = (1ull << 48) + UINT32_MAX,
            .scratch_base = 2ull << 48,
            .scratch_limit = (2ull << 48) + UINT32_MAX,
            .gpuvm_base = 0x10000,
            .gpuvm_limit = (1ull << 47) - 1,
        };
    }
    request->num_of_nodes = count;
}

static int tell_available(struct kfd_ioctl_get_available_memory_args *request)
{
    for (int node = 0; node < MAX_NODES; node++) {
        if (node_number(node, "gpu_id") == request->gpu_id && node_number(node, "available") >= 0) {
            request->available = node_number(node, "available");
            return 0;
        }
    }
    errno = EINVAL;
    return -1;
}

static void tell_clocks(struct kfd_ioctl_get_clock_counters_args *clocks)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    clocks->system_clock_freq = 1000000000;
    clocks->system_clock_counter = now.tv_sec * clocks->system_clock_freq + now.tv_nsec;
    clocks->gpu_clock_counter = clocks->cpu_clock_counter = clocks->system_clock_counter;
}

int ioctl(int fd, unsigned long request, ...)
{
    static _Atomic unsigned last_id;
    va_list arguments;
    va_start(arguments, request);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    if (!is_under(fd, "/dev/kfd"))
        return syscall(SYS_ioctl, fd, request, data);

    /* Matched whole, so that gpurun's own number for it is tested. */
    if (request == AMDKFD_IOC_AVAILABLE_MEMORY)
        return tell_available(data);
    switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION):
        *(struct kfd_ioctl_get_version_args *)data = (struct kfd_ioctl_get_version_args){1, 14};
        break;
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS):
        tell_clocks(data);
        break;
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
        list_apertures(data);
        break;
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): {
        struct kfd_ioctl_create_event_args *event = data;
        event->event_id = event->event_slot_index = ++last_id % KFD_SIGNAL_EVENT_LIMIT;
        break;
    }
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS):
        usleep(20000);
        ((struct kfd_ioctl_wait_events_args *)data)->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
        break;
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
        ((struct kfd_ioctl_alloc_memory_of_gpu_args *)data)->handle = ++last_id;
        break;
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): {
        struct kfd_ioctl_map_memory_to_gpu_args *map = data;
        map->n_success = map->n_devices;
        break;
    }
    }
    return 0;
}

/* A GPU's memory is plain memory. */
void *mmap(void *address, size_t bytes, int access, int flags, int fd, off_t offset)
{
    if (fd >= 0 && (is_under(fd, "/dev/kfd") || is_under(fd, "/dev/dri/"))) {
        flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        return (void *)syscall(SYS_mmap, address, bytes, access, flags, -1, 0);
    }
    return (void *)syscall(SYS_mmap, address, bytes, access, flags, fd, offset);
}

void *mmap64(void *address, size_t bytes, int access, int flags, int fd, off64_t offset)
{
    return mmap(address, bytes, access, flags, fd, offset);
}

/* libdrm_amdgpu, whose handle for a device is its descriptor here. */

int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor, intptr_t *device)
{
    *major = 3;
    *minor = 0;
    *device = fd;
    return 0;
}

int amdgpu_device_deinitialize(intptr_t device)
{
    (void)device;
    return 0;
}

int amdgpu_device_get_fd(intptr_t device)
{
    return dup(device);
}

const char *amdgpu_get_marketing_name(intptr_t device)
{
    (void)device;
    return "Stand-in GPU";
}

/* The fourth word of struct amdgpu_gpu_info is the family. */
int amdgpu_query_gpu_info(intptr_t device, uint32_t info[8])
{
    (void)device;
    memset(info, 0, 8 * sizeof *info);
    info[3] = AI_FAMILY;
    return 0;
}
