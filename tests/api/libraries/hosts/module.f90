! relight.f90, with libprobe.so loaded by its path and libramp.a linked.
program module_test
  use, intrinsic :: iso_fortran_env, only: int32, int64, real32, real64
  use relight
  implicit none
  procedure(relight_entry), bind(c, name="ramp_model") :: ramp_model
  call arrays()
  call containers()
  call settings()
  call failures()

contains

  subroutine check(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (.not. condition) error stop what
  end subroutine

  subroutine arrays()
    type(relight_module) :: probe
    real(real32) :: x(2, 3), wide(4, 6), turned(3, 2), ring(128)
    real(real64) :: table(5, 3), sums(5), columns(3, 5), none(0, 3)
    integer(int64), allocatable :: sizes(:)
    integer(int64) :: ramp(4), one
    integer :: n
    x = reshape([(real(n), n = 1, 6)], shape(x))
    table = reshape([(n * n, n = 1, 15)], shape(table))
    call probe%load("libprobe.so")

    call probe%add(table)
    call probe%run("rows")
    call probe%get(sums, item=[1])
    call probe%get(columns, item=[2, 1])
    call probe%get(n, item=[2, 2])
    call check(all(nint(sums) == nint(sum(table, 2))), "the model's second dimension is Fortran's second")
    call check(all(nint(columns) == nint(transpose(table))) .and. n == 5, "nested results")
    call probe%add(columns, reversed=.true.)
    call probe%run("rows")
    call probe%get(columns(1, :), item=[1])
    call check(all(nint(columns(1, :)) == nint(sums)), "a reversed argument")
    call probe%add(none)
    call probe%run("rows")
    call probe%get_shape(sizes, item=[2, 1])
    call check(all(sizes == [3, 0]), "an empty array")

    wide = 0
    wide(3:1:-2, ::2) = x
    call probe%add(wide(3:1:-2, ::2))
    call probe%add(1.0)
    call probe%run("forward")
    call probe%get(wide(2::2, 4:))
    call check(all(nint(wide(2::2, 4:)) == nint(2 * x + 1)) .and. all(nint(wide(2::2, :3)) == 0), "sections")
    call probe%add(10 * x)
    call probe%add(0)
    call probe%run("forward")
    call probe%get(turned, reversed=.true.)
    call check(all(nint(turned) == nint(22 * transpose(x))), "an expression, and a reversed result")

    ring = 0
    call probe%add(ring(::2))
    call probe%run("bump")
    call probe%get(ring(::2), argument=1)
    call check(all(nint(ring(::2)) == 1) .and. all(nint(ring(2::2)) == 0), "a written argument")

    call probe%create(ramp_model())
    call probe%set_num_threads(2)
    do n = 4, 1, -3
      call probe%add(3_int64, as_tensor=.true.)
      call probe%add(n)
      call probe%run("forward")
      call probe%get(ramp(:n))
    end do
    call probe%get(one)
    call check(all(ramp == [3, 5, 7, 9]) .and. one == 3, "a linked library")
    call probe%destroy()
  end subroutine

  subroutine containers()
    type(relight_module) :: probe
    integer(int32) :: cube(2, 1, 3), back(2, 1, 3)
    integer(int64), allocatable :: sizes(:)
    character(:), allocatable :: text
    logical :: flag
    real(real32) :: number
    integer :: n
    cube = reshape([(n, n = 1, 6)], shape(cube))
    call probe%load("./libprobe.so   ")
    call probe%add(.false.)
    call probe%add("text")
    call probe%add_none()
    call probe%add(1)
    call probe%add(0.5_real64)
    call probe%group(RELIGHT_TUPLE, 2)
    do n = 1, 20
      call probe%add(-n)
    end do
    call probe%group(RELIGHT_LIST, 20)
    do n = 1, 5
      call probe%add(repeat("k", n))
      call probe%add(n * cube)
    end do
    call probe%group(RELIGHT_DICT, 5)
    call probe%run("echo")
    call probe%get(flag, item=[1])
    call probe%get(text, item=[2])
    call probe%get(number, item=[4])
    call probe%get(n, item=[5, 39])
    call probe%get_shape(sizes, item=[5])
    call probe%get(back, item=[6], key="kkk")
    call check(flag .and. text == "text!" .and. nint(2 * number) == 3, "scalars")
    call check(n == -19 .and. all(sizes == [40]) .and. all(back == 3 * cube), "containers")
    call probe%destroy()
  end subroutine

  subroutine settings()
    type(relight_module) :: probe, twin
    character(:), allocatable :: text
    real(real64) :: gain
    real(real32) :: noise(2)
    call probe%load("libprobe.so")
    call probe%add(3.0)
    call probe%set_attribute("gain")
    call twin%clone(probe)
    call probe%reset()
    call probe%get_attribute("gain")
    call probe%get(gain)
    call check(nint(gain) == 2, "reset")
    call twin%get_attribute("gain")
    call twin%get(gain)
    call check(nint(gain) == 3, "a clone")
    call twin%extra_file("notes", text)
    call check(text == "one" // char(0) // "two", "an extra file")
    call twin%manual_seed(7_int64)
    call twin%run("noise")
    call twin%get(noise)
    print *, noise
    call twin%destroy()
    call probe%destroy()
  end subroutine

  subroutine expect(probe, status, wanted, words)
    type(relight_module), intent(in) :: probe
    integer, intent(in) :: status, wanted
    character(*), intent(in) :: words
    character(:), allocatable :: text
    text = probe%error()
    call check(status == wanted .and. index(text, words) > 0, words // ", but " // text)
  end subroutine

  subroutine failures()
    type(relight_module) :: probe
    real(real32) :: x(3, 2)
    real(real64) :: doubles(2)
    integer :: status, n
    x = 0
    call probe%load("absent.so", status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "absent.so")
    call probe%load("libother.so", status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "not a library")
    call probe%add(x)
    call probe%run("forward", status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "no model is loaded")
    call probe%load("libprobe.so", status)
    call check(status == RELIGHT_OK, "a status of success")
    call probe%add(x)
    call probe%run("forward", status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "float32[3, 2]")
    call probe%add(7)
    call probe%run("pick", status)
    call expect(probe, status, RELIGHT_RAISED, "not seven")
    call probe%get(x, status=status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "not a tensor")
    call probe%add(2)
    call probe%run("pick")
    call probe%get(n, status=status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "32 bits")
    call probe%get(n, item=[1], status=status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "such an item")
    call probe%get(n, key="a", status=status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "the key `a`")
    call probe%get(n, argument=2, status=status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "no such argument")
    call probe%run("noise")
    call probe%get(doubles, status=status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "cannot copy float32[2] to float64[2]")
    call probe%group(RELIGHT_LIST, 1, status)
    call expect(probe, status, RELIGHT_BAD_ARGUMENT, "have been added")
    if (command_argument_count() > 0) call probe%run("backward")
    call probe%destroy()
  end subroutine

end program
