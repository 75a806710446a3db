/* hiprtc_compile SOURCE ARCHITECTURE: compiles a kernel with hiprtc, and writes the code object to standard output. */
#include <stdio.h>
#include <stdlib.h>

int hiprtcCreateProgram(void **program, const char *source, const char *name, int headers, const char **contents,
                        const char **names);
int hiprtcCompileProgram(void *program, int count, const char **options);
int hiprtcGetCodeSize(void *program, size_t *bytes);
int hiprtcGetCode(void *program, char *code);

int main(int count, char **arguments)
{
    char option[64];
    const char *options[] = {option, "-Wall", "-Werror"};
    void *program;
    size_t bytes;
    if (count != 3)
        return 2;
    snprintf(option, sizeof option, "--offload-arch=%s", arguments[2]);
    if (hiprtcCreateProgram(&program, arguments[1], "kernel.hip", 0, NULL, NULL) != 0 ||
        hiprtcCompileProgram(program, 3, options) != 0 || hiprtcGetCodeSize(program, &bytes) != 0)
        return 1;
    char *code = malloc(bytes);
    return hiprtcGetCode(program, code) != 0 || fwrite(code, 1, bytes, stdout) != bytes;
}
