// Each thread steps a linear congruential generator 32 times from its input, adding its own
// index each time, so that a wrong thread, address or multiplication changes the result.
// Level Zero takes SPIR-V, so after a change run: make kernel
kernel void scramble(global unsigned *out, global const unsigned *in)
{
    unsigned index = get_global_id(0);
    unsigned value = in[index];
    for (unsigned step = 0; step < 32; step++)
        value = value * 1664525u + index;
    out[index] = value;
}
