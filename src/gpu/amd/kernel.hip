// Each thread steps a linear congruential generator 32 times from its input, adding its own
// index each time, so that a wrong thread, address or multiplication changes the result.
extern "C" __global__ void scramble(unsigned *out, const unsigned *in)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned value = in[index];
    for (unsigned step = 0; step < 32; step++)
        value = value * 1664525u + index;
    out[index] = value;
}
