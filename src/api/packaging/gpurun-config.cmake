# gpurun::gpurun is the C library. gpurun::fortran also compiles the Fortran module into its user.
get_filename_component(_gpurun_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET gpurun::gpurun)
  add_library(gpurun::gpurun SHARED IMPORTED)
  set_target_properties(gpurun::gpurun PROPERTIES
    IMPORTED_LOCATION "${_gpurun_prefix}/lib/libgpurun.so.1"
    IMPORTED_SONAME libgpurun.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_gpurun_prefix}/include")

  add_library(gpurun::fortran INTERFACE IMPORTED)
  set_target_properties(gpurun::fortran PROPERTIES
    INTERFACE_SOURCES "${_gpurun_prefix}/include/gpurun.f90"
    INTERFACE_LINK_LIBRARIES gpurun::gpurun)
endif()

unset(_gpurun_prefix)
