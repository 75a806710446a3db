/* A stand-in for NVIDIA's kernel module on a machine with no card, to be preloaded into programs
   that use NVIDIA's real libraries. It answers their requests about versions with the one in
   /sys/module/nvidia/version, so the verdict on a mismatch is theirs. with-nvidia-module.sh sets it up.
   The numbers and layouts are those of NVIDIA's open kernel modules. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { VERSION_SIZE = 64 };
enum request { FREE = 0x29, CONTROL = 0x2a, ALLOCATE = 0x2b, CARD_INFO = 0xc8, ENVIRONMENT = 0xca,
               CHECK_VERSION = 0xd2, SYSTEM_PARAMETERS = 0xd6 };
enum command { BUILD_VERSION = 0x101, BUILD_VERSION_2 = 0x13e, ATTACHED_GPUS = 0x201, PROBED_GPUS = 0x214 };
enum strictness { SAME_BRANCH = '1', ONLY_ASK = '2' };

struct version_check { uint32_t strictness, is_recognised; char version[VERSION_SIZE]; };
struct allocation { uint32_t client, parent, object; };
struct control { uint32_t client, object, command, flags; void *parameters; uint32_t size, status; };
struct build_version { uint32_t size; char *driver, *branch, *title; };

static const char *module_version(void) {
    static char version[VERSION_SIZE];
    FILE *file = fopen("/sys/module/nvidia/version", "r");
    if (!file || fscanf(file, "%63s", version) != 1) abort();
    fclose(file);
    return version;
}

static int refuse(void) {
    errno = EINVAL;
    return -1;
}

static int check_version(struct version_check *check) {
    const char *module = module_version();
    int is_accepted = strcmp(check->version, module) == 0;
    if (check->strictness == SAME_BRANCH) is_accepted = atoi(check->version) == atoi(module);
    if (check->strictness == ONLY_ASK) is_accepted = 1;
    check->is_recognised = 1;
    strcpy(check->version, module);
    return is_accepted ? 0 : refuse();
}

static void describe_build(struct build_version *build) {
    int branch = atoi(module_version());
    build->size = VERSION_SIZE;
    if (build->driver) strcpy(build->driver, module_version());
    if (build->branch) snprintf(build->branch, VERSION_SIZE, "rel/gpu_drv/r%d/r%d_00-1", branch, branch);
    if (build->title) strcpy(build->title, "stand-in");
}

static void control(struct control *call) {
    /* A list of GPUs ends at the first id that is all ones. */
    if (call->command == ATTACHED_GPUS || call->command == PROBED_GPUS) memset(call->parameters, 0xff, call->size);
    if (call->command == BUILD_VERSION) describe_build(call->parameters);
    if (call->command == BUILD_VERSION_2) strcpy(call->parameters, module_version());
    call->status = 0;
}

static int answer(enum request request, void *argument) {
    struct allocation *allocation = argument;
    switch (request) {
    case CHECK_VERSION:
        return check_version(argument);
    case ALLOCATE:
        if (allocation->object == 0) allocation->object = 0xc1d00001;
        return 0;
    case CONTROL:
        control(argument);
        return 0;
    case FREE:
    case CARD_INFO:
    case ENVIRONMENT:
    case SYSTEM_PARAMETERS:
        return 0;
    }
    return refuse();
}

/* No driver is behind the device files, so /dev/full is opened in their place. */
static int is_ours(int fd) {
    struct stat file;
    return fstat(fd, &file) == 0 && S_ISCHR(file.st_mode) && file.st_rdev == makedev(1, 7);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (!is_ours(fd)) return syscall(SYS_ioctl, fd, request, argument);
    /* Other requests are for nvidia_uvm, and need no answer. */
    return _IOC_TYPE(request) == 'F' ? answer(_IOC_NR(request), argument) : 0;
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    if (strncmp(path, "/dev/nvidia", strlen("/dev/nvidia")) == 0 && access(path, R_OK | W_OK) == 0) path = "/dev/full";
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
