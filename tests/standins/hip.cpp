// Plays both libamdhip64 and libhiprtc, and runs gpurun's kernel on the CPU.
//
// STANDIN_HIP_DEVICES lists PCI addresses in the runtime's order, and only plain numbers in
// ROCR_VISIBLE_DEVICES choose among them. With STANDIN_WRONG_VALUE, one value comes out wrong.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

static struct {
    unsigned x;
} blockIdx, blockDim, threadIdx;
#define __global__
#include "../../src/gpu/amd/kernel.hip"

enum { SUCCESS = 0, NO_DEVICE = 100, INVALID_DEVICE = 101, NOT_FOUND = 500 };

static std::vector<std::string> split(const char *text)
{
    std::vector<std::string> entries;
    std::istringstream stream(text ? text : "");
    for (std::string entry; std::getline(stream, entry, ',');)
        entries.push_back(entry);
    return entries;
}

static std::vector<std::string> devices()
{
    std::vector<std::string> all = split(getenv("STANDIN_HIP_DEVICES")), shown;
    const char *mask = getenv("ROCR_VISIBLE_DEVICES");
    for (const std::string &entry : split(mask))
        shown.push_back(all.at(std::stoul(entry)));
    return mask ? shown : all;
}

extern "C" {

int hipGetDeviceCount(int *count)
{
    *count = devices().size();
    return *count ? SUCCESS : NO_DEVICE;
}

int hipSetDevice(int device) { return size_t(device) < devices().size() ? SUCCESS : INVALID_DEVICE; }

int hipDeviceGetPCIBusId(char *text, int length, int device)
{
    if (hipSetDevice(device) != SUCCESS)
        return INVALID_DEVICE;
    snprintf(text, length, "%s", devices()[device].c_str());
    return SUCCESS;
}

int hipMalloc(void **memory, size_t bytes) { return !(*memory = calloc(bytes, 1)); }
int hipHostMalloc(void **memory, size_t bytes, unsigned) { return hipMalloc(memory, bytes); }
int hipMemcpy(void *to, const void *from, size_t bytes, int) { return !memcpy(to, from, bytes); }
int hipDeviceSynchronize() { return SUCCESS; }
int hipModuleLoadData(void **, const void *) { return SUCCESS; }
int hipModuleGetFunction(void **, void *, const char *name) { return strcmp(name, "scramble") ? NOT_FOUND : SUCCESS; }

int hipModuleLaunchKernel(void *, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                          unsigned, void *, unsigned ***arguments, void **)
{
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            scramble(*arguments[0], *arguments[1]);
    if (getenv("STANDIN_WRONG_VALUE"))
        (*arguments[0])[7]++;
    return SUCCESS;
}

int hiprtcCreateProgram(void **, const char *, const char *, int, const char **, const char **) { return SUCCESS; }
int hiprtcCompileProgram(void *, int, const char **) { return SUCCESS; }
int hiprtcGetCodeSize(void *, size_t *bytes) { return !(*bytes = 1); }
int hiprtcGetCode(void *, char *) { return SUCCESS; }
}
