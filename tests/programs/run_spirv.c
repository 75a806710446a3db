/* Runs the kernel "scramble" of the SPIR-V on standard input through OpenCL, on the inputs 0, 3, 6
 * and so on, and prints its results. */
#define CL_TARGET_OPENCL_VERSION 210
#include <CL/cl.h>
#include <stdio.h>

#define VALUES 1024

int main(void)
{
    static char code[1 << 16];
    size_t bytes = fread(code, 1, sizeof code, stdin), items = VALUES, group = 128;
    cl_uint values[VALUES];
    for (int i = 0; i < VALUES; i++)
        values[i] = 3 * i;

    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL))
        return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = clCreateProgramWithIL(context, code, bytes, NULL);
    if (clBuildProgram(program, 1, &device, "", NULL, NULL))
        return 2;
    cl_kernel kernel = clCreateKernel(program, "scramble", NULL);
    cl_mem input = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    cl_mem output = clCreateBuffer(context, 0, sizeof values, NULL, NULL);
    if (clSetKernelArg(kernel, 0, sizeof output, &output) || clSetKernelArg(kernel, 1, sizeof input, &input) ||
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL) ||
        clEnqueueReadBuffer(queue, output, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL))
        return 3;
    for (int i = 0; i < VALUES; i++)
        printf("%u\n", values[i]);
    return 0;
}
