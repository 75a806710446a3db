/* Computes on the default device, with OpenMP or OpenACC, and exits with 0 if that worked. */
#ifdef _OPENMP
#include <omp.h>
#endif

int main(void) {
    int result = 1;
#ifdef _OPENMP
    if (!omp_target_alloc(8, omp_get_default_device())) return 2;
#pragma omp target map(result)
#else
#pragma acc parallel copy(result)
#endif
    result = 0;
    return result;
}
