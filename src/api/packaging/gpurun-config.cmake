# gpurun::gpurun is the C library. gpurun::fortran adds the Fortran module, built by your compiler.
get_filename_component(_gpurun_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET gpurun::gpurun)
  add_library(gpurun::gpurun SHARED IMPORTED)
  set_target_properties(gpurun::gpurun PROPERTIES
    IMPORTED_LOCATION "${_gpurun_prefix}/lib/libgpurun.so.1"
    IMPORTED_SONAME libgpurun.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_gpurun_prefix}/include")
endif()

if(NOT TARGET gpurun::fortran)
  add_library(gpurun::fortran INTERFACE IMPORTED)
  set_property(TARGET gpurun::fortran PROPERTY INTERFACE_LINK_LIBRARIES gpurun::gpurun)

  if(CMAKE_Fortran_COMPILER_LOADED)
    # The module is compiled once for the whole build, since only one rule may make gpurun.mod.
    if(NOT TARGET gpurun_fortran_module)
      set(_gpurun_modules "${CMAKE_CURRENT_BINARY_DIR}/gpurun-modules")
      file(MAKE_DIRECTORY "${_gpurun_modules}")
      add_library(gpurun_fortran_module STATIC EXCLUDE_FROM_ALL "${_gpurun_prefix}/include/gpurun.f90")
      set_target_properties(gpurun_fortran_module PROPERTIES
        Fortran_MODULE_DIRECTORY "${_gpurun_modules}"
        INTERFACE_INCLUDE_DIRECTORIES "${_gpurun_modules}"
        POSITION_INDEPENDENT_CODE ON)
      target_link_libraries(gpurun_fortran_module PUBLIC gpurun::gpurun)
    endif()
    set_property(TARGET gpurun::fortran PROPERTY INTERFACE_LINK_LIBRARIES gpurun_fortran_module)
  else()
    # A project that enables Fortran later compiles the module into the target that uses it.
    set_property(TARGET gpurun::fortran PROPERTY INTERFACE_SOURCES "${_gpurun_prefix}/include/gpurun.f90")
  endif()
endif()

unset(_gpurun_prefix)
unset(_gpurun_modules)
