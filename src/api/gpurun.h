/* gpurun: the right GPU for each rank, and the cores next to it. Link with -lgpurun. */

#ifndef GPURUN_H
#define GPURUN_H

/* Generated from src/api/c.rs by `make header`. */

#include <stddef.h>
#include <stdint.h>

/**
 * The device of a rank that runs on the CPU.
 */
#define GPURUN_CPU -1

/**
 * gpurun could not do what was asked.
 */
#define GPURUN_ERROR -2

/**
 * An option or an argument is wrong.
 */
#define GPURUN_BAD_ARGUMENT -3

/**
 * Options, as on the command line. Zero or NULL leaves one to the configuration files, or else to
 * its default: start from `{sizeof options}`.
 */
typedef struct gpurun_options {
  /**
   * The size of this struct.
   */
  size_t size;
  /**
   * Use only these GPUs, such as "1" or "0,2", or UUIDs.
   */
  const char *gpu_ids;
  /**
   * The GPU memory that each rank needs, such as "10G".
   */
  const char *gpu_mem;
  /**
   * "auto", "deal" or "none".
   */
  const char *bind;
  /**
   * "balance", "locality", "memory" or "idle".
   */
  const char *prefer;
  /**
   * "none", "preferred" or "strict"; it applies to the calling thread and those that it starts.
   */
  const char *membind;
  /**
   * How long to wait for the job to fit, such as "2h".
   */
  const char *wait_for_gpu;
  /**
   * How long to wait for the node's other ranks, such as "60s".
   */
  const char *meet_timeout;
  /**
   * Physical cores per rank.
   */
  int cores;
  /**
   * If not zero, succeed with GPURUN_CPU where there is no usable GPU.
   */
  int cpu_fallback;
  /**
   * Called about ten times a second during a wait, on the calling thread. If it returns other
   * than zero, the call fails with GPURUN_ERROR, and may be made again.
   */
  int (*interrupted)(void);
  /**
   * Take these options from no configuration file, such as "gpu_mem,cpu_fallback", or "all".
   */
  const char *ignore_config;
  /**
   * How many GPUs to take, such as "2", or "auto" for all.
   */
  const char *gpus;
  /**
   * Take only GPUs that are at most this busy, in percent, such as "10".
   */
  const char *max_busy;
  /**
   * Take only GPUs with fewer jobs than this, and keep them to this many.
   */
  int jobs_per_gpu;
  /**
   * If not zero, take only GPUs that no other process uses, and keep other jobs off them.
   */
  int exclusive_gpu;
  /**
   * If not zero, fail rather than take what another job has claimed or waits for.
   */
  int honor_claims;
  /**
   * If not zero, set CUDA_VISIBLE_DEVICES to this process's GPUs, which are then numbered from 0.
   * As with setenv, no other thread may use the environment during this call or gpurun_release.
   */
  int set_mask;
} gpurun_options;

/**
 * Where this process runs. What is unknown is -1 or "". The pointers last as long as the process.
 */
typedef struct gpurun_placement {
  /**
   * The size of this struct, which the caller sets.
   */
  size_t size;
  /**
   * The number to pass to cudaSetDevice, or GPURUN_CPU.
   */
  int device;
  /**
   * The GPU's index in `gpurun topo`.
   */
  int gpu;
  /**
   * How many of the job's ranks use the GPU, this one included.
   */
  int sharers;
  /**
   * The NUMA node of its CPUs.
   */
  int numa;
  /**
   * Its rank in the job.
   */
  int rank;
  /**
   * Its rank on the node.
   */
  int local_rank;
  /**
   * The ranks on the node.
   */
  int local_size;
  /**
   * The GPU's free memory when the plan was made.
   */
  int64_t free_mib;
  /**
   * The GPU's UUID.
   */
  const char *uuid;
  /**
   * Its CPUs, such as "0-3".
   */
  const char *cpus;
  /**
   * The nearest RDMA adapter.
   */
  const char *nic;
  /**
   * What the command would have printed, one per line. One rank of each node gets these.
   */
  const char *warnings;
  /**
   * How many GPUs it has.
   */
  int device_count;
  /**
   * The numbers of them all, `device` first.
   */
  const int *devices;
} gpurun_placement;

/**
 * One GPU of the node. What is unknown is -1 or "".
 */
typedef struct gpurun_gpu {
  /**
   * Its index in `gpurun topo`.
   */
  int index;
  /**
   * Its number in this process's CUDA; -1 if CUDA_VISIBLE_DEVICES hides it.
   */
  int device;
  /**
   * Its free memory now.
   */
  int64_t free_mib;
  /**
   * All its memory.
   */
  int64_t total_mib;
  /**
   * Its UUID.
   */
  char uuid[96];
  /**
   * Its model.
   */
  char name[96];
} gpurun_gpu;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Places this process with the default options, and returns the number to pass to
 * cudaSetDevice: GPURUN_CPU for the CPU, and a lower number for an error.
 *
 * Call it in every rank, before CUDA is first used. It binds every thread of the process. Once it
 * has succeeded, later calls from any thread give the same answer until gpurun_release. A fork
 * gets an answer of its own.
 */
int gpurun_device(void);

/**
 * Like gpurun_device, with options and details. Returns 0, or a negative error.
 *
 * # Safety
 * Each argument must be NULL, or point at a struct whose `size` is set.
 */
int gpurun_attach(const struct gpurun_options *options, struct gpurun_placement *placement);

/**
 * Ends this process's claim and undoes its binding, so that other jobs can have its GPUs and a
 * later call places it afresh. It frees no GPU memory. Returns 0, or a negative error.
 *
 * # Safety
 * `warnings` must be NULL, or have room for a pointer. That is set to a text with one line for each
 * thing that stays, which lasts as long as the process.
 */
int gpurun_release(const char **warnings);

/**
 * Lists the node's GPUs. Fills at most `capacity` entries, and returns how many GPUs there are,
 * or a negative error.
 *
 * # Safety
 * `gpus` must have room for `capacity` entries of `size` bytes, which is sizeof(gpurun_gpu).
 */
int gpurun_gpus(struct gpurun_gpu *gpus, size_t size, int capacity);

/**
 * Makes sure that CUDA can work in this process, repairing a driver mismatch if need be. Returns
 * 0, or a negative error whose message is the doctor's finding. It places nothing.
 */
int gpurun_ensure_cuda(void);

/**
 * The message of this thread's last error, with its fix. It lasts until the thread's next error.
 */
const char *gpurun_last_error(void);

/**
 * The version of the library, such as "0.1.0".
 */
const char *gpurun_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPURUN_H */
