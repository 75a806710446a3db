/* Takes two GPUs for itself, gives them back, and takes another. Prints "VERSION", then "GPU COUNT MASK" twice. */
#include <assert.h>
#include <gpurun.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    gpurun_options options = {.size = sizeof options, .gpus = "2", .gpu_ids = "1-3", .max_busy = "0",
                              .exclusive_gpu = 1, .honor_claims = 1, .set_mask = 1};
    gpurun_placement first = {.size = sizeof first}, second = first;
    const char *warnings = NULL;
    puts(gpurun_version());
    if (gpurun_attach(&options, &first) != 0) return puts(gpurun_last_error()), 1;
    printf("%d %d %s\n", first.gpu, first.device_count, getenv("CUDA_VISIBLE_DEVICES"));
    assert(gpurun_release(&warnings) == 0 && !*warnings && !getenv("CUDA_VISIBLE_DEVICES"));

    options = (gpurun_options){.size = sizeof options, .gpu_ids = "0", .jobs_per_gpu = 1, .set_mask = 1};
    if (gpurun_attach(&options, &second) != 0) return puts(gpurun_last_error()), 1;
    printf("%d %d %s\n", second.gpu, second.device_count, getenv("CUDA_VISIBLE_DEVICES"));
    /* The first answer is still whole. */
    assert(first.devices[0] == 0 && first.devices[1] == 1 && strcmp(first.uuid, second.uuid) != 0);
    return gpurun_release(NULL);
}
