! Steps columns of air through six hours, with a network in the place of their physics.
!
!     python make_library.py
!     gfortran relight.f90 surrogate.f90 -ldl -o surrogate
!     ./surrogate
program surrogate
  use, intrinsic :: iso_fortran_env, only: real64
  use relight
  implicit none
  integer, parameter :: columns = 4, levels = 6
  ! The first and the last column are a halo, which the network does not see.
  real(real64), dimension(0:columns + 1, levels) :: temperature, humidity, warming
  real(real64) :: rain(columns), total_rain(columns)
  type(relight_module) :: physics
  integer :: column, level, step

  do concurrent (column = 0:columns + 1, level = 1:levels)
    temperature(column, level) = 295 + 2 * column - 11 * level
    humidity(column, level) = 0.002_real64 * (column + 4) / level
  end do
  warming = 0
  total_rain = 0

  ! With no `status`, an error stops the program and says why.
  call physics%load("libphysics.so")
  do step = 1, 12
    ! The network indexes these as Fortran does: by column, and then by level.
    call physics%add(temperature(1:columns, :))
    call physics%add(humidity(1:columns, :))
    call physics%add(0.5)
    call physics%run("forward")
    call physics%get(warming(1:columns, :), item=[1])
    call physics%get(rain, item=[2])
    temperature = temperature + warming
    total_rain = total_rain + rain
  end do
  call physics%destroy()

  do column = 1, columns
    print "(a, i0, a, f8.6, a, *(f11.6))", "column ", column, ": rain ", total_rain(column), &
      ", temperatures", temperature(column, :)
  end do
end program
