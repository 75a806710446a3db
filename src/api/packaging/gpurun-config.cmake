# gpurun::gpurun is the C library. gpurun::fortran adds the Fortran module, built by your compiler.
get_filename_component(_gpurun_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

# The module is compiled once for the whole build, since only one rule may make gpurun.mod.
function(_gpurun_add_fortran_module)
  get_target_property(headers gpurun::gpurun INTERFACE_INCLUDE_DIRECTORIES)
  if(NOT CMAKE_Fortran_COMPILER_LOADED)
    # Fortran may be enabled in a folder below. Each target there then compiles the module itself.
    set_property(TARGET gpurun::fortran PROPERTY INTERFACE_SOURCES "${headers}/gpurun.f90")
    return()
  endif()
  if(NOT TARGET gpurun_fortran_module)
    set(modules "${CMAKE_CURRENT_BINARY_DIR}/gpurun-modules")
    file(MAKE_DIRECTORY "${modules}")
    add_library(gpurun_fortran_module STATIC EXCLUDE_FROM_ALL "${headers}/gpurun.f90")
    set_target_properties(gpurun_fortran_module PROPERTIES
      Fortran_MODULE_DIRECTORY "${modules}"
      INTERFACE_INCLUDE_DIRECTORIES "${modules}"
      POSITION_INDEPENDENT_CODE ON)
    target_link_libraries(gpurun_fortran_module PUBLIC gpurun::gpurun)
  endif()
  set_property(TARGET gpurun::fortran PROPERTY INTERFACE_LINK_LIBRARIES gpurun_fortran_module)
endfunction()

if(NOT TARGET gpurun::gpurun)
  add_library(gpurun::gpurun SHARED IMPORTED)
  set_target_properties(gpurun::gpurun PROPERTIES
    IMPORTED_LOCATION "${_gpurun_prefix}/lib/libgpurun.so.1"
    IMPORTED_SONAME libgpurun.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_gpurun_prefix}/include")

  add_library(gpurun::fortran INTERFACE IMPORTED)
  set_property(TARGET gpurun::fortran PROPERTY INTERFACE_LINK_LIBRARIES gpurun::gpurun)
  if(CMAKE_Fortran_COMPILER_LOADED OR CMAKE_VERSION VERSION_LESS 3.19)
    _gpurun_add_fortran_module()
  else()
    cmake_language(DEFER CALL _gpurun_add_fortran_module)
  endif()
endif()

unset(_gpurun_prefix)
