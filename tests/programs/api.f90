! The long form of the call, the list of GPUs, and an error that is returned.
program api
  use gpurun
  implicit none
  type(gpurun_placement) :: place
  type(gpurun_gpu), allocatable :: gpus(:)
  character(len=200) :: message
  integer :: stat
  call gpurun_attach(place, gpu_ids='0', gpu_mem='1G', cores=1, prefer='memory   ', cpu_fallback=.false.)
  call gpurun_gpus(gpus)
  print '(i0, 1x, i0, 1x, i0, 1x, a, 1x, i0, 1x, a)', gpurun_device(), place%free_mib, size(gpus), &
    trim(gpus(2)%uuid), gpus(2)%free_mib, trim(gpus(2)%name)
  call gpurun_attach(gpu_ids='1', stat=stat, errmsg=message)
  print '(i0, 1x, a)', stat, trim(message)
end program api
