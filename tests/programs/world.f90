! Prints "RANK of SIZE GPU", where SIZE is counted by a reduction over the whole world.
program world
  use mpi
  implicit none
  integer :: rank, total, error
  character(len=16) :: gpu
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Allreduce(1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  call get_environment_variable('GPURUN_GPU', gpu)
  print '(i0, " of ", i0, 1x, a)', rank, total, trim(gpu)
  call MPI_Finalize(error)
end program world
