! The same as release.c.
program release
  use gpurun
  implicit none
  type(gpurun_placement) :: place
  character(len=:), allocatable :: warnings

  print '(a)', gpurun_version()
  call gpurun_attach(place, gpus=2, gpu_ids='1-3', max_busy=0, exclusive_gpu=.true., honor_claims=.true., set_mask=.true.)
  if (any(place%devices /= [0, 1])) error stop 1
  call show()
  call gpurun_release(warnings)
  if (warnings /= '') error stop 2
  call gpurun_attach(place, gpu_ids='0', jobs_per_gpu=1, exclusive_gpu=.false., set_mask=.true.)
  call show()
  call gpurun_release()
contains
  subroutine show()
    character(len=20) :: mask
    call get_environment_variable('CUDA_VISIBLE_DEVICES', mask)
    print '(i0, 1x, i0, 1x, a)', place%gpu, size(place%devices), trim(mask)
  end subroutine show
end program release
