#!/bin/bash
# Builds the examples in ./source with pkg-config and with CMake: build-examples.sh openmpi|mpich MODULEFILES
# shellcheck disable=SC2046 # pkg-config prints several words.
set -e
mpi=$1
modulefiles=$2
# shellcheck source=/dev/null
. /usr/share/modules/init/bash
module use "$modulefiles"
module load gpurun

mkdir "pc-$mpi"
cd "pc-$mpi"
"mpicc.$mpi" ../source/device.c $(pkg-config --cflags --libs gpurun) -o device
"mpif90.$mpi" $(pkg-config --variable=fortran_source gpurun) ../source/solver.F90 $(pkg-config --libs gpurun) -o solver

cmake -S ../source -B "../cmake-$mpi" -DMPI_C_COMPILER="mpicc.$mpi" -DMPI_Fortran_COMPILER="mpif90.$mpi"
cmake --build "../cmake-$mpi"
