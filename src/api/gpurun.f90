! gpurun: the right GPU for each rank, and the cores next to it.
! Compile this file with your program, since a .mod file suits one compiler only, and link with -lgpurun.
module gpurun
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none
  private
  public :: gpurun_device, gpurun_attach, gpurun_release, gpurun_gpus, gpurun_version
  public :: gpurun_placement, gpurun_gpu, gpurun_cpu

  ! The device of a rank that runs on the CPU.
  integer, parameter :: gpurun_cpu = -1

  ! Where this process runs; gpurun.h describes the fields. What is unknown is -1 or ''.
  type :: gpurun_placement
    integer :: device = gpurun_cpu, gpu = -1, sharers = 0, numa = -1, rank = 0, local_rank = 0, local_size = 1
    integer(c_int64_t) :: free_mib = -1
    character(len=:), allocatable :: uuid, cpus, nic, warnings
    integer, allocatable :: devices(:)
  end type gpurun_placement

  ! One GPU of the node.
  type :: gpurun_gpu
    integer :: index, device
    integer(c_int64_t) :: free_mib, total_mib
    character(len=96) :: uuid, name
  end type gpurun_gpu

  type, bind(c) :: c_options
    integer(c_size_t) :: size
    type(c_ptr) :: gpu_ids, gpu_mem, bind, prefer, membind, wait_for_gpu, meet_timeout
    integer(c_int) :: cores = 0, cpu_fallback = 0
    type(c_funptr) :: interrupted = c_null_funptr
    type(c_ptr) :: ignore_config = c_null_ptr, gpus = c_null_ptr, max_busy = c_null_ptr
    integer(c_int) :: jobs_per_gpu = 0, exclusive_gpu = 0, honor_claims = 0, set_mask = 0
  end type c_options

  type, bind(c) :: c_placement
    integer(c_size_t) :: size
    integer(c_int) :: device, gpu, sharers, numa, rank, local_rank, local_size
    integer(c_int64_t) :: free_mib
    type(c_ptr) :: uuid, cpus, nic, warnings
    integer(c_int) :: device_count = 0
    type(c_ptr) :: devices = c_null_ptr
  end type c_placement

  type, bind(c) :: c_gpu
    integer(c_int) :: index, device
    integer(c_int64_t) :: free_mib, total_mib
    character(kind=c_char) :: uuid(96), name(96)
  end type c_gpu

  ! Holds an option's text while C reads it.
  type :: c_text
    character(kind=c_char), allocatable :: letters(:)
  end type c_text

  interface
    integer(c_int) function c_attach(options, placement) bind(c, name='gpurun_attach')
      import
      type(c_options), intent(in) :: options
      type(c_placement), intent(inout) :: placement
    end function c_attach

    integer(c_int) function c_release(warnings) bind(c, name='gpurun_release')
      import
      type(c_ptr), intent(out) :: warnings
    end function c_release

    type(c_ptr) function c_version() bind(c, name='gpurun_version')
      import
    end function c_version

    integer(c_int) function c_gpus(gpus, size, capacity) bind(c, name='gpurun_gpus')
      import
      type(c_gpu), intent(out) :: gpus(*)
      integer(c_size_t), value :: size
      integer(c_int), value :: capacity
    end function c_gpus

    type(c_ptr) function c_last_error() bind(c, name='gpurun_last_error')
      import
    end function c_last_error

    integer(c_size_t) function c_length(text) bind(c, name='strlen')
      import
      type(c_ptr), value :: text
    end function c_length
  end interface

contains

  ! Places this process, and gives the number for cudaSetDevice or FTorch's device_index.
  ! On an error it prints the message and stops the program.
  integer function gpurun_device()
    type(gpurun_placement) :: placement
    call gpurun_attach(placement)
    gpurun_device = placement%device
  end function gpurun_device

  ! The same with details, and with the command line's options. If stat is present, an error sets
  ! it to a negative number and errmsg to the message; otherwise it stops the program.
  ! An absent option comes from the configuration files, unless ignore_config has its name or is 'all'.
  subroutine gpurun_attach(placement, gpu_ids, gpu_mem, cores, bind, prefer, membind, wait_for_gpu, &
                           meet_timeout, cpu_fallback, stat, errmsg, ignore_config, &
                           gpus, exclusive_gpu, jobs_per_gpu, max_busy, honor_claims, set_mask)
    type(gpurun_placement), intent(out), optional :: placement
    character(len=*), intent(in), optional :: gpu_ids, gpu_mem, bind, prefer, membind, wait_for_gpu, meet_timeout
    integer, intent(in), optional :: cores
    logical, intent(in), optional :: cpu_fallback
    integer, intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    character(len=*), intent(in), optional :: ignore_config
    integer, intent(in), optional :: gpus, jobs_per_gpu, max_busy
    logical, intent(in), optional :: exclusive_gpu, honor_claims, set_mask
    character(len=:), allocatable :: ignored
    type(c_text), target :: texts(10)
    integer(c_int), pointer :: devices(:)
    type(c_options) :: options
    type(c_placement) :: made
    integer(c_int) :: status

    options%size = c_sizeof(options)
    options%gpu_ids = to_c(texts(1), gpu_ids)
    options%gpu_mem = to_c(texts(2), gpu_mem)
    options%bind = to_c(texts(3), bind)
    options%prefer = to_c(texts(4), prefer)
    options%membind = to_c(texts(5), membind)
    options%wait_for_gpu = to_c(texts(6), wait_for_gpu)
    options%meet_timeout = to_c(texts(7), meet_timeout)
    if (present(cores)) options%cores = int(cores, c_int)
    if (present(gpus)) options%gpus = to_c(texts(9), decimal(gpus))
    if (present(max_busy)) options%max_busy = to_c(texts(10), decimal(max_busy))
    if (present(jobs_per_gpu)) options%jobs_per_gpu = int(jobs_per_gpu, c_int)
    options%cpu_fallback = switch(cpu_fallback)
    options%exclusive_gpu = switch(exclusive_gpu)
    options%honor_claims = switch(honor_claims)
    options%set_mask = switch(set_mask)
    ignored = ''
    if (present(ignore_config)) ignored = trim(ignore_config)
    if (present(cpu_fallback)) ignored = ignored//',cpu_fallback'
    if (present(exclusive_gpu)) ignored = ignored//',exclusive_gpu'
    if (present(honor_claims)) ignored = ignored//',honor_claims'
    if (ignored /= '') options%ignore_config = to_c(texts(8), ignored)
    made%size = c_sizeof(made)
    status = c_attach(options, made)
    call report(status, stat, errmsg)
    if (status < 0 .or. .not. present(placement)) return

    placement%device = made%device
    placement%gpu = made%gpu
    placement%sharers = made%sharers
    placement%numa = made%numa
    placement%rank = made%rank
    placement%local_rank = made%local_rank
    placement%local_size = made%local_size
    placement%free_mib = made%free_mib
    call from_c(made%uuid, placement%uuid)
    call from_c(made%cpus, placement%cpus)
    call from_c(made%nic, placement%nic)
    call from_c(made%warnings, placement%warnings)
    allocate (placement%devices(made%device_count))
    if (made%device_count == 0) return
    call c_f_pointer(made%devices, devices, [made%device_count])
    placement%devices(:) = devices
  end subroutine gpurun_attach

  ! Ends this process's claim and undoes its binding, so that a later call places it afresh.
  ! warnings has a line for each thing that stays. Errors are handled as in gpurun_attach.
  subroutine gpurun_release(warnings, stat, errmsg)
    character(len=:), allocatable, intent(out), optional :: warnings
    integer, intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    type(c_ptr) :: text
    integer(c_int) :: status

    status = c_release(text)
    call report(status, stat, errmsg)
    if (status == 0 .and. present(warnings)) call from_c(text, warnings)
  end subroutine gpurun_release

  ! The version of the library, such as '0.1.0'.
  function gpurun_version() result(version)
    character(len=:), allocatable :: version
    call from_c(c_version(), version)
  end function gpurun_version

  ! Lists the node's GPUs, with their free memory now. Errors are handled as in gpurun_attach.
  subroutine gpurun_gpus(gpus, stat, errmsg)
    type(gpurun_gpu), allocatable, intent(out) :: gpus(:)
    integer, intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    integer(c_int), parameter :: most = 256
    type(c_gpu), allocatable :: found(:)
    integer(c_int) :: count
    integer :: i

    allocate (found(most))
    count = c_gpus(found, c_sizeof(found(1)), most)
    call report(count, stat, errmsg)
    allocate (gpus(max(0_c_int, min(count, most))))
    do i = 1, size(gpus)
      gpus(i)%index = found(i)%index
      gpus(i)%device = found(i)%device
      gpus(i)%free_mib = found(i)%free_mib
      gpus(i)%total_mib = found(i)%total_mib
      gpus(i)%uuid = padded(found(i)%uuid)
      gpus(i)%name = padded(found(i)%name)
    end do
  end subroutine gpurun_gpus

  subroutine report(status, stat, errmsg)
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: stat
    character(len=*), intent(inout), optional :: errmsg
    character(len=:), allocatable :: message

    if (present(stat)) stat = min(status, 0_c_int)
    if (status >= 0) return
    call from_c(c_last_error(), message)
    if (present(errmsg)) errmsg = message
    if (present(stat)) return
    write (error_unit, '(2a)') 'gpurun: ', message
    flush (error_unit)
    error stop 125
  end subroutine report

  type(c_ptr) function to_c(holder, text)
    type(c_text), intent(inout), target :: holder
    character(len=*), intent(in), optional :: text

    to_c = c_null_ptr
    if (.not. present(text)) return
    holder%letters = transfer(trim(text)//c_null_char, c_null_char, len_trim(text) + 1)
    to_c = c_loc(holder%letters)
  end function to_c

  integer(c_int) function switch(is_on)
    logical, intent(in), optional :: is_on

    switch = 0
    if (present(is_on)) switch = merge(1_c_int, 0_c_int, is_on)
  end function switch

  character(len=20) function decimal(number)
    integer, intent(in) :: number

    write (decimal, '(i0)') number
  end function decimal

  character(len=96) function padded(letters)
    character(kind=c_char), intent(in) :: letters(96)

    padded = transfer(letters, padded)
    padded(index(padded, c_null_char):) = ''
  end function padded

  subroutine from_c(pointer, text)
    type(c_ptr), intent(in) :: pointer
    character(len=:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: letters(:)
    integer :: i

    call c_f_pointer(pointer, letters, [c_length(pointer)])
    allocate (character(len=size(letters)) :: text)
    do i = 1, size(letters)
      text(i:i) = letters(i)
    end do
  end subroutine from_c
end module gpurun
