! Publish the arrays of a Fortran simulation to Dask and Zarr. It needs Fortran 2018.
!
! A call that fails prints the reason on stderr. It then sets `status` to -1 or, if that argument
! was left out, stops the program.
module nc2zarr
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: nc2zarr_bridge, nc2zarr_open, nc2zarr_publish, nc2zarr_close

  type :: nc2zarr_bridge
    private
    type(c_ptr) :: handle = c_null_ptr
  end type

  interface
    type(c_ptr) function c_open(description, scheduler, rank, ranks, parameters) &
        bind(c, name="nc2zarr_open")
      import
      character(kind=c_char), intent(in) :: description(*), scheduler(*), parameters(*)
      integer(c_int), value :: rank, ranks
    end function

    integer(c_int) function c_publish(fortran, bridge, name, block, dtype, ndim, extents, step) &
        bind(c, name="nc2zarr_publish_from")
      import
      integer(c_int), value :: fortran, ndim
      type(c_ptr), value :: bridge, block
      character(kind=c_char), intent(in) :: name(*), dtype(*)
      integer(c_int64_t), intent(in) :: extents(*)
      integer(c_int64_t), value :: step
    end function

    integer(c_int) function c_close(bridge) bind(c, name="nc2zarr_close")
      import
      type(c_ptr), value :: bridge
    end function
  end interface

  ! call nc2zarr_publish(bridge, name, block, step [, status]), for a block of any rank.
  interface nc2zarr_publish
    module procedure publish_float32, publish_float64, publish_int32, publish_int64
  end interface

contains

  ! `parameters` gives the numbers that the description names, as in "nx=64, dt=0.5".
  subroutine nc2zarr_open(bridge, description, scheduler, rank, ranks, parameters, status)
    type(nc2zarr_bridge), intent(out) :: bridge
    character(*), intent(in) :: description, scheduler, parameters
    integer, intent(in) :: rank, ranks
    integer, intent(out), optional :: status
    bridge%handle = c_open(c_text(description), c_text(scheduler), int(rank, c_int), &
                           int(ranks, c_int), c_text(parameters))
    call settle(merge(0_c_int, -1_c_int, c_associated(bridge%handle)), status)
  end subroutine

  subroutine nc2zarr_close(bridge, status)
    type(nc2zarr_bridge), intent(inout) :: bridge
    integer, intent(out), optional :: status
    integer(c_int) :: outcome
    outcome = c_close(bridge%handle)
    bridge%handle = c_null_ptr
    call settle(outcome, status)
  end subroutine

  subroutine publish_float32(bridge, name, block, step, status)
    type(nc2zarr_bridge), intent(in) :: bridge
    character(*), intent(in) :: name
    real(c_float), intent(in), contiguous, target :: block(..)
    integer, intent(in) :: step
    integer, intent(out), optional :: status
    call publish(bridge, name, c_loc(block), "float32", shape(block, c_int64_t), step, status)
  end subroutine

  subroutine publish_float64(bridge, name, block, step, status)
    type(nc2zarr_bridge), intent(in) :: bridge
    character(*), intent(in) :: name
    real(c_double), intent(in), contiguous, target :: block(..)
    integer, intent(in) :: step
    integer, intent(out), optional :: status
    call publish(bridge, name, c_loc(block), "float64", shape(block, c_int64_t), step, status)
  end subroutine

  subroutine publish_int32(bridge, name, block, step, status)
    type(nc2zarr_bridge), intent(in) :: bridge
    character(*), intent(in) :: name
    integer(c_int32_t), intent(in), contiguous, target :: block(..)
    integer, intent(in) :: step
    integer, intent(out), optional :: status
    call publish(bridge, name, c_loc(block), "int32", shape(block, c_int64_t), step, status)
  end subroutine

  subroutine publish_int64(bridge, name, block, step, status)
    type(nc2zarr_bridge), intent(in) :: bridge
    character(*), intent(in) :: name
    integer(c_int64_t), intent(in), contiguous, target :: block(..)
    integer, intent(in) :: step
    integer, intent(out), optional :: status
    call publish(bridge, name, c_loc(block), "int64", shape(block, c_int64_t), step, status)
  end subroutine

  subroutine publish(bridge, name, address, dtype, extents, step, status)
    type(nc2zarr_bridge), intent(in) :: bridge
    character(*), intent(in) :: name, dtype
    type(c_ptr), intent(in) :: address
    integer(c_int64_t), intent(in) :: extents(:)
    integer, intent(in) :: step
    integer, intent(out), optional :: status
    call settle(c_publish(1_c_int, bridge%handle, c_text(name), address, c_text(dtype), &
                          size(extents, kind=c_int), extents, int(step, c_int64_t)), status)
  end subroutine

  subroutine settle(outcome, status)
    integer(c_int), intent(in) :: outcome
    integer, intent(out), optional :: status
    if (present(status)) then
      status = outcome
    else if (outcome /= 0) then
      error stop 1
    end if
  end subroutine

  pure function c_text(text)
    character(*), intent(in) :: text
    character(len_trim(text) + 1, c_char) :: c_text
    c_text = trim(text) // c_null_char
  end function

end module
