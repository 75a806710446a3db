! Solves heat diffusion on a ring that is divided among the ranks. With FTorch, you can name a
! TorchScript model on the command line. It adds a source term, which each rank computes on its GPU,
! or on the CPU if it has no GPU.
!
!     mpif90 $(pkg-config --variable=fortran_source gpurun) solver.F90 $(pkg-config --libs gpurun) -o solver
!     mpirun -n 4 ./solver
!
! With FTorch installed in the folder $FTORCH, add these options to the first command, and
! MODEL.pt to the second:
!
!     -DHAVE_FTORCH -I$FTORCH/include/ftorch -L$FTORCH/lib -Wl,-rpath,$FTORCH/lib -lftorch
program solver
  use, intrinsic :: iso_fortran_env, only: real32
  use mpi
  use gpurun
#ifdef HAVE_FTORCH
  use ftorch
#endif
  implicit none
  integer, parameter :: cells = 32, steps = 20
  real(real32), parameter :: ratio = 0.25, pi = acos(-1.0)
  real(real32), target :: heat(cells), source(cells) = 0
  real(real32) :: start(cells), left(1), right(1), angle, own_error, error
  type(gpurun_placement) :: place
  integer :: rank, ranks, device_index, step, i, status
  logical :: learned
#ifdef HAVE_FTORCH
  type(torch_model) :: model
  type(torch_tensor) :: inputs(1), outputs(1)
  character(len=4096) :: model_file
  integer :: device_type
#endif

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)

  ! This line is all that a solver needs. The next line gives details of the same placement.
  device_index = gpurun_device()
  call gpurun_attach(place)
  print '(a, i0, 3a, i0)', 'rank ', rank, ': ', place%uuid, ' is device ', device_index

  learned = command_argument_count() > 0
#ifdef HAVE_FTORCH
  ! In both FTorch and gpurun, the device index -1 means the CPU.
  device_type = merge(torch_kCPU, torch_kCUDA, device_index == gpurun_cpu)
  if (learned) then
    call get_command_argument(1, model_file)
    call torch_model_load(model, trim(model_file), device_type, device_index=device_index)
    call torch_tensor_from_array(outputs(1), source, torch_kCPU)
  end if
#else
  if (learned) error stop 'this build cannot run a model; compile it with -DHAVE_FTORCH'
#endif

  angle = 2*pi/(cells*ranks)
  start = [(sin(angle*(rank*cells + i)), i=1, cells)]
  heat = start
  do step = 1, steps
#ifdef HAVE_FTORCH
    if (learned) then
      ! The model and its inputs must be on the same device.
      call torch_tensor_from_array(inputs(1), heat, device_type, device_index=device_index)
      call torch_model_forward(model, inputs, outputs)
      call torch_delete(inputs)
    end if
#endif
    call shift(heat(cells:cells), 1, left)
    call shift(heat(1:1), -1, right)
    heat = heat + ratio*([left, heat(:cells - 1)] - 2*heat + [heat(2:), right]) + source
  end do

  ! Without a source, each step scales this wave by a known factor.
  own_error = maxval(abs(heat - start*(1 - 2*ratio*(1 - cos(angle)))**steps))
  call MPI_Allreduce(own_error, error, 1, MPI_REAL4, MPI_MAX, MPI_COMM_WORLD, status)
  if (rank == 0) print '(i0, a, es8.1)', ranks, ' ranks: distance from pure diffusion ', error
  call MPI_Finalize(status)
  if (.not. learned .and. .not. error < 1e-4) error stop 'wrong result'

contains

  subroutine shift(sent, direction, received)
    real(real32), intent(in) :: sent(1)
    integer, intent(in) :: direction
    real(real32), intent(out) :: received(1)
    call MPI_Sendrecv(sent, 1, MPI_REAL4, modulo(rank + direction, ranks), 0, &
                      received, 1, MPI_REAL4, modulo(rank - direction, ranks), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, status)
  end subroutine shift
end program solver
