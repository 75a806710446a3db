# Builds the C and Fortran examples against the gpurun that is installed in PREFIX:
#
#   cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.15)
project(gpurun_examples LANGUAGES C Fortran)

find_package(gpurun 0.1 REQUIRED)
find_package(MPI REQUIRED)
find_package(FTorch QUIET)

add_executable(device device.c)
target_link_libraries(device PRIVATE gpurun::gpurun MPI::MPI_C)

add_executable(solver solver.F90)
target_link_libraries(solver PRIVATE gpurun::fortran MPI::MPI_Fortran)
if(FTorch_FOUND)
  target_compile_definitions(solver PRIVATE HAVE_FTORCH)
  target_link_libraries(solver PRIVATE FTorch::ftorch)
endif()
