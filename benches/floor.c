/* The cheapest wrapper there can be. */
#include <unistd.h>

int main(int argc, char **argv) { return argc > 1 ? execv(argv[1], argv + 1) : 2; }
