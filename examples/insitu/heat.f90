! heat.py in Fortran, on one rank:  ./heat_fortran heat.yaml scheduler.json
program heat
  use, intrinsic :: iso_fortran_env, only: real64
  use nc2zarr
  implicit none
  integer, parameter :: ny = 45, nx = 63, steps = 20
  real(real64) :: u(0:nx + 1, 0:ny + 1) = 0, around(nx, ny)
  character(4096) :: description, scheduler, parameters
  type(nc2zarr_bridge) :: bridge
  integer :: x, y, step

  call get_command_argument(1, description)
  call get_command_argument(2, scheduler)
  do concurrent (x = 0:nx - 1, y = 0:ny - 1)
    u(x + 1, y + 1) = mod(y * 7 + x * x, 31) * 3
  end do

  write (parameters, '("ny=", i0, ", nx=", i0)') ny, nx
  call nc2zarr_open(bridge, description, scheduler, 0, 1, parameters)
  do step = 0, steps - 1
    call nc2zarr_publish(bridge, "temperature", u, step)
    around = ((u(1:nx, :ny - 1) + u(1:nx, 2:)) + u(:nx - 1, 1:ny)) + u(2:, 1:ny)
    u(1:nx, 1:ny) = u(1:nx, 1:ny) + 0.125 * (around - 4 * u(1:nx, 1:ny))
  end do
  call nc2zarr_close(bridge)
end program
