! Calls relight's libraries from Fortran 2018:
!
!     type(relight_module) :: net
!     call net%load("libnet.so")
!     call net%add(temperature)
!     call net%run("forward")
!     call net%get(heating)
!
! An array has the tensor's shape: `a(i, j)` is `a[i - 1, j - 1]` to the model.
! With `reversed=.true.` it has the opposite one, and `a(i, j)` is `a[j - 1, i - 1]`.
! A procedure that fails sets `status`, or stops the program with the error's text if that is absent.
module relight
  use, intrinsic :: iso_c_binding
  implicit none
  private

  integer, parameter, public :: RELIGHT_OK = 0, RELIGHT_BAD_ARGUMENT = 1, RELIGHT_RAISED = 2, &
    RELIGHT_NOT_COMPILED = 3, RELIGHT_NO_MEMORY = 4, RELIGHT_WRONG_PROCESSOR = 5
  integer, parameter, public :: RELIGHT_TUPLE = 6, RELIGHT_LIST = 7, RELIGHT_DICT = 8
  public :: relight_entry

  ! relight.h explains these constants and records.
  integer, parameter :: i8 = c_int64_t, ABI_VERSION = 1, RTLD_NOW = 2
  integer, parameter :: IS_NONE = 0, IS_BOOL = 1, IS_INT = 2, IS_FLOAT = 3, IS_STRING = 4, IS_TENSOR = 5
  ! DLPack's code and bits.
  integer, parameter :: INT32(2) = [0, 32], INT64(2) = [0, 64], FLOAT32(2) = [2, 32], FLOAT64(2) = [2, 64]

  type, bind(c) :: c_tensor
    type(c_ptr) :: data
    integer(c_int32_t) :: device_type, device_id, rank
    integer(c_int8_t) :: code, bits
    integer(c_int16_t) :: lanes
    type(c_ptr) :: sizes, strides
    integer(i8) :: byte_offset
  end type

  type, bind(c) :: c_value
    integer(i8) :: kind = IS_NONE, words(6) = 0
  end type

  type, bind(c) :: c_file
    type(c_ptr) :: name, data
    integer(i8) :: size
  end type

  type, bind(c) :: c_model
    integer(i8) :: abi_version
    type(c_ptr) :: name, processor, signature
    integer(i8) :: method_count
    type(c_ptr) :: method_names
    integer(i8) :: attribute_count
    type(c_ptr) :: attribute_names
    integer(i8) :: file_count
    type(c_ptr) :: files
    type(c_funptr) :: create, clone, reset, destroy, error, call, get_attribute, set_attribute, &
      copy_tensor, seed, set_threads, set_printer
  end type

  type :: buffer
    integer(i8), pointer, contiguous :: words(:) => null()
  end type

  ! One instance of a model, for one thread at a time. Copy it by `clone`, never by assignment.
  type, public :: relight_module
    private
    type(c_model), pointer :: model => null()
    type(c_ptr) :: instance = c_null_ptr
    ! The next call's arguments, and the memory that they point to, which later calls use again.
    type(c_value), allocatable :: arguments(:)
    type(buffer), allocatable :: buffers(:)
    integer :: count = 0, buffers_used = 0
    ! The number of the last call's arguments, until another is added.
    integer :: last_count = 0
    type(c_value) :: result
    character(:), allocatable :: message
  contains
    procedure :: load, create, clone, destroy, reset, manual_seed, set_num_threads, error, extra_file
    procedure :: add_none, group, run, get_attribute, set_attribute, get_shape
    generic :: add => add_real32, add_real64, add_int32, add_int64, add_logical, add_string
    generic :: get => get_real32, get_real64, get_int32, get_int64, get_logical, get_string
    procedure, private :: add_real32, add_real64, add_int32, add_int64, add_logical, add_string
    procedure, private :: get_real32, get_real64, get_int32, get_int64, get_logical, get_string
  end type

  abstract interface
    ! For a linked library: `procedure(relight_entry), bind(c, name="net_model") :: net_model`.
    type(c_ptr) function relight_entry() bind(c)
      import
    end function
    integer(c_int32_t) function c_make(source, made) bind(c)
      import
      type(c_ptr), value :: source
      type(c_ptr), intent(out) :: made
    end function
    integer(c_int32_t) function c_reset(instance) bind(c)
      import
      type(c_ptr), value :: instance
    end function
    subroutine c_destroy(instance) bind(c)
      import
      type(c_ptr), value :: instance
    end subroutine
    type(c_ptr) function c_error(instance) bind(c)
      import
      type(c_ptr), value :: instance
    end function
    integer(c_int32_t) function c_call(instance, name, arguments, count, result) bind(c)
      import
      type(c_ptr), value :: instance
      character(kind=c_char), intent(in) :: name(*)
      type(c_value) :: arguments(*), result
      integer(i8), value :: count
    end function
    integer(c_int32_t) function c_attribute(instance, name, held) bind(c)
      import
      type(c_ptr), value :: instance
      character(kind=c_char), intent(in) :: name(*)
      type(c_value) :: held
    end function
    integer(c_int32_t) function c_copy(instance, source, target) bind(c)
      import
      type(c_ptr), value :: instance
      type(c_tensor) :: source, target
    end function
    integer(c_int32_t) function c_setting(instance, number) bind(c)
      import
      type(c_ptr), value :: instance
      integer(i8), value :: number
    end function
  end interface

  interface
    type(c_ptr) function dlopen(path, mode) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      integer(c_int), value :: mode
    end function
    type(c_funptr) function dlsym(library, name) bind(c)
      import
      type(c_ptr), value :: library
      character(kind=c_char), intent(in) :: name(*)
    end function
    type(c_ptr) function dlerror() bind(c)
      import
    end function
    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  ! This runs the file's machine code, so load only a library that you trust. It is never unloaded.
  subroutine load(self, path, status)
    class(relight_module), intent(inout) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: status
    procedure(relight_entry), pointer :: entry
    character(:), allocatable :: reason
    type(c_ptr) :: library
    type(c_funptr) :: found
    call self%destroy()
    ! The system would look for a bare name in its own folders.
    library = dlopen(repeat("./", merge(1, 0, scan(path, "/") == 0)) // trim(path) // c_null_char, RTLD_NOW)
    if (.not. c_associated(library)) then
      call read_text(dlerror(), reason)
      call fail(self, "cannot load " // reason, status)
      return
    end if
    found = dlsym(library, "relight_get_model" // c_null_char)
    if (c_associated(found)) then
      call c_f_procpointer(found, entry)
      call self%create(entry(), status)
    else
      call fail(self, trim(path) // " is not a library that relight has compiled", status)
    end if
  end subroutine

  subroutine create(self, model, status)
    class(relight_module), intent(inout) :: self
    type(c_ptr), intent(in) :: model
    integer, intent(out), optional :: status
    call self%destroy()
    if (c_associated(model)) then
      call c_f_pointer(model, self%model)
      if (self%model%abi_version >= ABI_VERSION) then
        call start(self, self%model%create, model, status)
        return
      end if
    end if
    call fail(self, "the model is null, or older than this module", status)
  end subroutine

  ! Makes `self` another instance, with the state of `original`.
  subroutine clone(self, original, status)
    class(relight_module), intent(inout) :: self
    type(relight_module), intent(in) :: original
    integer, intent(out), optional :: status
    call self%destroy()
    if (c_associated(original%instance)) then
      self%model => original%model
      call start(self, self%model%clone, original%instance, status)
    else
      call fail(self, "the original has no model loaded", status)
    end if
  end subroutine

  subroutine start(self, maker, source, status)
    class(relight_module), intent(inout) :: self
    type(c_funptr), intent(in) :: maker
    type(c_ptr), intent(in) :: source
    integer, intent(out), optional :: status
    procedure(c_make), pointer :: make
    character(:), allocatable :: processor
    integer :: code
    call c_f_procpointer(maker, make)
    code = make(source, self%instance)
    if (code == RELIGHT_OK) allocate(self%arguments(8), self%buffers(8))
    if (code == RELIGHT_WRONG_PROCESSOR) then
      call read_text(self%model%processor, processor)
      call fail(self, "the model needs another processor: " // processor, status, code)
    else
      call check(self, code, status)
    end if
  end subroutine

  subroutine destroy(self)
    class(relight_module), intent(inout) :: self
    procedure(c_destroy), pointer :: free
    integer :: index
    if (allocated(self%message)) deallocate(self%message)
    if (.not. c_associated(self%instance)) return
    call c_f_procpointer(self%model%destroy, free)
    call free(self%instance)
    do index = 1, size(self%buffers)
      if (associated(self%buffers(index)%words)) deallocate(self%buffers(index)%words)
    end do
    deallocate(self%arguments, self%buffers)
    self%instance = c_null_ptr
    self%result = c_value()
    call clear_arguments(self, 0)
  end subroutine

  subroutine reset(self, status)
    class(relight_module), intent(inout) :: self
    integer, intent(out), optional :: status
    procedure(c_reset), pointer :: go_back
    if (.not. is_loaded(self, status)) return
    call c_f_procpointer(self%model%reset, go_back)
    call check(self, go_back(self%instance), status)
  end subroutine

  subroutine manual_seed(self, seed, status)
    class(relight_module), intent(inout) :: self
    integer(i8), intent(in) :: seed
    integer, intent(out), optional :: status
    procedure(c_setting), pointer :: set
    if (.not. is_loaded(self, status)) return
    call c_f_procpointer(self%model%seed, set)
    call check(self, set(self%instance, seed), status)
  end subroutine

  subroutine set_num_threads(self, count, status)
    class(relight_module), intent(inout) :: self
    integer, intent(in) :: count
    integer, intent(out), optional :: status
    procedure(c_setting), pointer :: set
    if (.not. is_loaded(self, status)) return
    call c_f_procpointer(self%model%set_threads, set)
    call check(self, set(self%instance, int(count, i8)), status)
  end subroutine

  ! The text of the last failure.
  function error(self) result(text)
    class(relight_module), intent(in) :: self
    character(:), allocatable :: text
    text = ""
    if (allocated(self%message)) text = self%message
  end function

  subroutine extra_file(self, name, contents, status)
    class(relight_module), intent(inout) :: self
    character(*), intent(in) :: name
    character(:), allocatable, intent(out) :: contents
    integer, intent(out), optional :: status
    character(:), allocatable :: own_name
    type(c_file), pointer :: files(:)
    integer(i8) :: index
    if (.not. is_loaded(self, status)) return
    do index = 1, self%model%file_count
      call c_f_pointer(self%model%files, files, [index])
      call read_text(files(index)%name, own_name)
      if (own_name /= name) cycle
      call read_text(files(index)%data, contents, files(index)%size)
      return
    end do
    call fail(self, "the model has no extra file `" // trim(name) // "`", status)
  end subroutine

  ! Each `add` appends a copy of its value to the next call's arguments.
  ! A scalar is an int or a float to the model, unless it is `as_tensor`.

  subroutine add_real32(self, array, reversed, as_tensor)
    class(relight_module), intent(inout) :: self
    real(c_float), intent(in), contiguous, target :: array(..)
    logical, intent(in), optional :: reversed, as_tensor
    call add_array(self, c_loc(array), FLOAT32, shape(array, i8), reversed, as_tensor)
  end subroutine

  subroutine add_real64(self, array, reversed, as_tensor)
    class(relight_module), intent(inout) :: self
    real(c_double), intent(in), contiguous, target :: array(..)
    logical, intent(in), optional :: reversed, as_tensor
    call add_array(self, c_loc(array), FLOAT64, shape(array, i8), reversed, as_tensor)
  end subroutine

  subroutine add_int32(self, array, reversed, as_tensor)
    class(relight_module), intent(inout) :: self
    integer(c_int32_t), intent(in), contiguous, target :: array(..)
    logical, intent(in), optional :: reversed, as_tensor
    call add_array(self, c_loc(array), INT32, shape(array, i8), reversed, as_tensor)
  end subroutine

  subroutine add_int64(self, array, reversed, as_tensor)
    class(relight_module), intent(inout) :: self
    integer(i8), intent(in), contiguous, target :: array(..)
    logical, intent(in), optional :: reversed, as_tensor
    call add_array(self, c_loc(array), INT64, shape(array, i8), reversed, as_tensor)
  end subroutine

  subroutine add_logical(self, flag)
    class(relight_module), intent(inout) :: self
    logical, intent(in) :: flag
    call push(self, IS_BOOL, [merge(1_i8, 0_i8, flag)])
  end subroutine

  subroutine add_none(self)
    class(relight_module), intent(inout) :: self
    call push(self, IS_NONE, [0_i8])
  end subroutine

  subroutine add_string(self, text)
    class(relight_module), intent(inout) :: self
    character(*), intent(in) :: text
    character(kind=c_char), pointer :: bytes(:)
    type(c_ptr) :: memory
    if (.not. c_associated(self%instance)) return
    memory = room(self, len(text, i8))
    call c_f_pointer(memory, bytes, [len(text)])
    bytes = transfer(text, bytes, len(text))
    call push(self, IS_STRING, [transfer(memory, 0_i8), len(text, i8)])
  end subroutine

  ! Makes one tuple or list of the last `count` arguments, or a dict of that many keys and values.
  subroutine group(self, kind, count, status)
    class(relight_module), intent(inout) :: self
    integer, intent(in) :: kind, count
    integer, intent(out), optional :: status
    type(c_value), pointer :: items(:)
    type(c_ptr) :: memory
    integer(i8) :: taken
    if (.not. is_loaded(self, status)) return
    taken = merge(2_i8, 1_i8, kind == RELIGHT_DICT) * count
    if (kind < RELIGHT_TUPLE .or. kind > RELIGHT_DICT .or. taken < 0 .or. taken > self%count) then
      call fail(self, "a group is a tuple, a list or a dict of arguments that have been added", status)
      return
    end if
    memory = room(self, taken * c_sizeof(self%result))
    call c_f_pointer(memory, items, [taken])
    items = self%arguments(self%count - taken + 1:self%count)
    self%count = self%count - int(taken)
    call push(self, kind, [transfer(memory, 0_i8), int(count, i8)])
  end subroutine

  ! Calls a method with the arguments that have been added, and forgets them even if it fails.
  subroutine run(self, method, status)
    class(relight_module), intent(inout) :: self
    character(*), intent(in) :: method
    integer, intent(out), optional :: status
    procedure(c_call), pointer :: invoke
    integer :: code
    if (.not. is_loaded(self, status)) return
    call c_f_procpointer(self%model%call, invoke)
    code = invoke(self%instance, trim(method) // c_null_char, self%arguments, int(self%count, i8), self%result)
    call clear_arguments(self, self%count)
    call check(self, code, status)
  end subroutine

  ! Makes an attribute the result, for `get`.
  subroutine get_attribute(self, name, status)
    class(relight_module), intent(inout) :: self
    character(*), intent(in) :: name
    integer, intent(out), optional :: status
    procedure(c_attribute), pointer :: fetch
    if (.not. is_loaded(self, status)) return
    call c_f_procpointer(self%model%get_attribute, fetch)
    call check(self, fetch(self%instance, trim(name) // c_null_char, self%result), status)
  end subroutine

  ! Assigns the one argument that has been added.
  subroutine set_attribute(self, name, status)
    class(relight_module), intent(inout) :: self
    character(*), intent(in) :: name
    integer, intent(out), optional :: status
    procedure(c_attribute), pointer :: store
    if (.not. is_loaded(self, status)) return
    call c_f_procpointer(self%model%set_attribute, store)
    if (self%count == 1) then
      call check(self, store(self%instance, trim(name) // c_null_char, self%arguments(1)), status)
    else
      call fail(self, "add one value, and then set the attribute", status)
    end if
    call clear_arguments(self, 0)
  end subroutine

  ! Each `get` copies out the result, or the `argument` at a position, as the model has left it.
  ! `item` has positions in nested tuples and lists, from 1. Then `key` looks in a dict.

  subroutine get_real32(self, array, item, key, argument, reversed, status)
    class(relight_module), intent(inout) :: self
    real(c_float), intent(inout), contiguous, target :: array(..)
    integer, intent(in), optional :: item(:), argument
    character(*), intent(in), optional :: key
    logical, intent(in), optional :: reversed
    integer, intent(out), optional :: status
    call get_array(self, c_loc(array), FLOAT32, shape(array, i8), item, key, argument, reversed, status)
  end subroutine

  subroutine get_real64(self, array, item, key, argument, reversed, status)
    class(relight_module), intent(inout) :: self
    real(c_double), intent(inout), contiguous, target :: array(..)
    integer, intent(in), optional :: item(:), argument
    character(*), intent(in), optional :: key
    logical, intent(in), optional :: reversed
    integer, intent(out), optional :: status
    call get_array(self, c_loc(array), FLOAT64, shape(array, i8), item, key, argument, reversed, status)
  end subroutine

  subroutine get_int32(self, array, item, key, argument, reversed, status)
    class(relight_module), intent(inout) :: self
    integer(c_int32_t), intent(inout), contiguous, target :: array(..)
    integer, intent(in), optional :: item(:), argument
    character(*), intent(in), optional :: key
    logical, intent(in), optional :: reversed
    integer, intent(out), optional :: status
    call get_array(self, c_loc(array), INT32, shape(array, i8), item, key, argument, reversed, status)
  end subroutine

  subroutine get_int64(self, array, item, key, argument, reversed, status)
    class(relight_module), intent(inout) :: self
    integer(i8), intent(inout), contiguous, target :: array(..)
    integer, intent(in), optional :: item(:), argument
    character(*), intent(in), optional :: key
    logical, intent(in), optional :: reversed
    integer, intent(out), optional :: status
    call get_array(self, c_loc(array), INT64, shape(array, i8), item, key, argument, reversed, status)
  end subroutine

  subroutine get_logical(self, flag, item, key, status)
    class(relight_module), intent(inout) :: self
    logical, intent(inout) :: flag
    integer, intent(in), optional :: item(:)
    character(*), intent(in), optional :: key
    integer, intent(out), optional :: status
    type(c_value) :: found
    if (.not. finds(self, found, item, key, status=status)) return
    if (found%kind == IS_BOOL) then
      flag = found%words(1) /= 0
    else
      call fail(self, "the value is not a bool", status)
    end if
  end subroutine

  subroutine get_string(self, text, item, key, status)
    class(relight_module), intent(inout) :: self
    character(:), allocatable, intent(inout) :: text
    integer, intent(in), optional :: item(:)
    character(*), intent(in), optional :: key
    integer, intent(out), optional :: status
    type(c_value) :: found
    if (.not. finds(self, found, item, key, status=status)) return
    if (found%kind == IS_STRING) then
      call read_text(transfer(found%words(1), c_null_ptr), text, found%words(2))
    else
      call fail(self, "the value is not a string", status)
    end if
  end subroutine

  ! The sizes of a tensor, or the length of a tuple, a list or a dict. Anything else has none.
  subroutine get_shape(self, sizes, item, key, status)
    class(relight_module), intent(inout) :: self
    integer(i8), allocatable, intent(out) :: sizes(:)
    integer, intent(in), optional :: item(:)
    character(*), intent(in), optional :: key
    integer, intent(out), optional :: status
    integer(i8), pointer :: own(:)
    type(c_value) :: found
    type(c_tensor) :: tensor
    if (.not. finds(self, found, item, key, status=status)) return
    if (found%kind == IS_TENSOR) then
      tensor = transfer(found%words, tensor)
      call c_f_pointer(tensor%sizes, own, [tensor%rank])
      sizes = own
    else
      sizes = found%words(2:merge(2, 1, found%kind >= RELIGHT_TUPLE))
    end if
  end subroutine

  subroutine add_array(self, data, dtype, extents, reversed, as_tensor)
    class(relight_module), intent(inout) :: self
    type(c_ptr), intent(in) :: data
    integer, intent(in) :: dtype(2)
    integer(i8), intent(in) :: extents(:)
    logical, intent(in), optional :: reversed, as_tensor
    integer(i8), pointer, contiguous :: layout(:)
    type(c_tensor) :: given, own
    if (.not. c_associated(self%instance)) return
    if (size(extents) == 0 .and. .not. is_set(as_tensor)) then
      call push(self, merge(IS_FLOAT, IS_INT, dtype(1) == FLOAT64(1)), [word_at(data, dtype)])
      return
    end if
    ! The library would make this row-major copy anyway. Here it also outlives a temporary.
    call c_f_pointer(room(self, 8_i8 * (2 * size(extents) + 1)), layout, [2 * size(extents) + 1])
    given = described(data, dtype, extents, reversed, layout)
    own = given
    own%data = room(self, product(extents) * dtype(2) / 8)
    own%strides = c_null_ptr
    call copy(self, given, own)
    call push(self, IS_TENSOR, transfer(own, [0_i8]))
  end subroutine

  subroutine get_array(self, data, dtype, extents, item, key, argument, reversed, status)
    class(relight_module), intent(inout) :: self
    type(c_ptr), intent(in) :: data
    integer, intent(in) :: dtype(2)
    integer(i8), intent(in) :: extents(:)
    integer, intent(in), optional :: item(:), argument
    character(*), intent(in), optional :: key
    logical, intent(in), optional :: reversed
    integer, intent(out), optional :: status
    integer(i8), target :: layout(2 * size(extents) + 1)
    integer(i8), pointer :: sizes(:)
    type(c_value) :: found
    type(c_tensor) :: source
    if (.not. finds(self, found, item, key, argument, status)) return
    if (found%kind == IS_TENSOR) then
      source = transfer(found%words, source)
      call c_f_pointer(source%sizes, sizes, [source%rank])
      ! A scalar takes any tensor of one element.
      if (size(extents) == 0 .and. all(sizes == 1)) source%rank = 0
      call copy(self, source, described(data, dtype, extents, reversed, layout), status)
    else if (size(extents) > 0) then
      call fail(self, "the value is not a tensor", status)
    else if (found%kind /= merge(IS_FLOAT, IS_INT, dtype(1) == FLOAT64(1))) then
      call fail(self, "the value is not a number of that type, nor a tensor", status)
    else if (all(dtype == INT32) .and. (found%words(1) < -2_i8**31 .or. found%words(1) >= 2_i8**31)) then
      call fail(self, "the int does not fit in 32 bits", status)
    else
      call set_word_at(data, dtype, found%words(1))
    end if
  end subroutine

  ! The bits of a scalar, widened to 64.
  integer(i8) function word_at(data, dtype) result(word)
    type(c_ptr), intent(in) :: data
    integer, intent(in) :: dtype(2)
    character(kind=c_char), pointer :: bytes(:)
    call c_f_pointer(data, bytes, [dtype(2) / 8])
    if (all(dtype == FLOAT32)) then
      word = transfer(real(transfer(bytes, 0.0_c_float), c_double), word)
    else if (all(dtype == INT32)) then
      word = transfer(bytes, 0_c_int32_t)
    else
      word = transfer(bytes, word)
    end if
  end function

  subroutine set_word_at(data, dtype, word)
    type(c_ptr), intent(in) :: data
    integer, intent(in) :: dtype(2)
    integer(i8), intent(in) :: word
    character(kind=c_char), pointer :: bytes(:)
    call c_f_pointer(data, bytes, [dtype(2) / 8])
    if (all(dtype == FLOAT32)) then
      bytes = transfer(real(transfer(word, 0.0_c_double), c_float), bytes)
    else if (all(dtype == INT32)) then
      bytes = transfer(int(word, c_int32_t), bytes)
    else
      bytes = transfer(word, bytes)
    end if
  end subroutine

  ! A column-major array as a tensor. `layout` gets its sizes and strides, and has a word to spare.
  type(c_tensor) function described(data, dtype, extents, reversed, layout) result(tensor)
    type(c_ptr), intent(in) :: data
    integer, intent(in) :: dtype(2)
    integer(i8), intent(in) :: extents(:)
    logical, intent(in), optional :: reversed
    integer(i8), intent(out), target :: layout(:)
    integer :: dim, place
    do dim = 1, size(extents)
      place = merge(size(extents) + 1 - dim, dim, is_set(reversed))
      layout(place) = extents(dim)
      layout(size(extents) + place) = product(extents(:dim - 1))
    end do
    tensor%data = data
    tensor%device_type = 1
    tensor%device_id = 0
    tensor%rank = size(extents)
    tensor%code = int(dtype(1), c_int8_t)
    tensor%bits = int(dtype(2), c_int8_t)
    tensor%lanes = 1
    tensor%sizes = c_loc(layout(1))
    tensor%strides = c_loc(layout(size(extents) + 1))
    tensor%byte_offset = 0
  end function

  subroutine copy(self, source, target, status)
    class(relight_module), intent(inout) :: self
    type(c_tensor) :: source, target
    integer, intent(out), optional :: status
    procedure(c_copy), pointer :: copy_tensor
    call c_f_procpointer(self%model%copy_tensor, copy_tensor)
    call check(self, copy_tensor(self%instance, source, target), status)
  end subroutine

  logical function finds(self, found, item, key, argument, status)
    class(relight_module), intent(inout) :: self
    type(c_value), intent(out) :: found
    integer, intent(in), optional :: item(:), argument
    character(*), intent(in), optional :: key
    integer, intent(out), optional :: status
    character(:), allocatable :: own_key
    type(c_value), pointer :: items(:)
    integer(i8) :: index
    finds = .false.
    if (.not. is_loaded(self, status)) return
    found = self%result
    if (present(argument)) then
      if (argument < 1 .or. argument > self%last_count) then
        call fail(self, "the last call had no such argument, or another has been added since", status)
        return
      end if
      found = self%arguments(argument)
    end if
    if (present(item)) then
      do index = 1, size(item)
        if (all(found%kind /= [RELIGHT_TUPLE, RELIGHT_LIST]) .or. item(index) < 1 .or. item(index) > found%words(2)) then
          call fail(self, "the value is not a tuple or a list that has such an item", status)
          return
        end if
        call c_f_pointer(transfer(found%words(1), c_null_ptr), items, [item(index)])
        found = items(item(index))
      end do
    end if
    finds = .not. present(key)
    if (finds) return
    do index = 1, merge(2 * found%words(2), 0_i8, found%kind == RELIGHT_DICT), 2
      call c_f_pointer(transfer(found%words(1), c_null_ptr), items, [index + 1])
      if (items(index)%kind /= IS_STRING) cycle
      call read_text(transfer(items(index)%words(1), c_null_ptr), own_key, items(index)%words(2))
      finds = own_key == key
      if (.not. finds) cycle
      found = items(index + 1)
      return
    end do
    call fail(self, "the value is not a dict that has the key `" // trim(key) // "`", status)
  end function

  subroutine push(self, kind, words)
    class(relight_module), intent(inout) :: self
    integer, intent(in) :: kind
    integer(i8), intent(in) :: words(:)
    ! With no model, it is `run` that fails.
    if (.not. c_associated(self%instance)) return
    if (self%count == size(self%arguments)) self%arguments = [self%arguments, self%arguments]
    self%count = self%count + 1
    self%last_count = 0
    self%arguments(self%count) = c_value(kind)
    self%arguments(self%count)%words(:size(words)) = words
  end subroutine

  subroutine clear_arguments(self, last_count)
    class(relight_module), intent(inout) :: self
    integer, value :: last_count
    self%last_count = last_count
    self%count = 0
    self%buffers_used = 0
  end subroutine

  ! Memory that lasts until the next call has been made.
  type(c_ptr) function room(self, bytes)
    class(relight_module), intent(inout) :: self
    integer(i8), intent(in) :: bytes
    integer :: next
    next = self%buffers_used + 1
    if (next > size(self%buffers)) self%buffers = [self%buffers, spread(buffer(), 1, next)]
    if (associated(self%buffers(next)%words)) then
      if (size(self%buffers(next)%words, kind=i8) <= bytes / 8) deallocate(self%buffers(next)%words)
    end if
    if (.not. associated(self%buffers(next)%words)) allocate(self%buffers(next)%words(bytes / 8 + 1))
    self%buffers_used = next
    room = c_loc(self%buffers(next)%words)
  end function

  ! With no `length`, it ends at a zero byte.
  subroutine read_text(address, text, length)
    type(c_ptr), intent(in) :: address
    character(:), allocatable, intent(out) :: text
    integer(i8), intent(in), optional :: length
    character(kind=c_char), pointer :: bytes(:)
    integer(i8) :: index
    if (present(length)) then
      call c_f_pointer(address, bytes, [length])
    else
      call c_f_pointer(address, bytes, [strlen(address)])
    end if
    allocate(character(size(bytes, kind=i8)) :: text)
    do index = 1, size(bytes, kind=i8)
      text(index:index) = bytes(index)
    end do
  end subroutine

  pure logical function is_set(flag)
    logical, intent(in), optional :: flag
    is_set = .false.
    if (present(flag)) is_set = flag
  end function

  logical function is_loaded(self, status)
    class(relight_module), intent(inout) :: self
    integer, intent(out), optional :: status
    if (present(status)) status = RELIGHT_OK
    is_loaded = c_associated(self%instance)
    if (.not. is_loaded) call fail(self, "no model is loaded", status)
  end function

  subroutine check(self, code, status)
    class(relight_module), intent(inout) :: self
    integer(c_int32_t), intent(in) :: code
    integer, intent(out), optional :: status
    procedure(c_error), pointer :: last_error
    character(:), allocatable :: text
    if (present(status)) status = code
    if (code == RELIGHT_OK) return
    call c_f_procpointer(self%model%error, last_error)
    call read_text(last_error(self%instance), text)
    call fail(self, text, status, code)
  end subroutine

  subroutine fail(self, text, status, code)
    class(relight_module), intent(inout) :: self
    character(*), intent(in) :: text
    integer, intent(out), optional :: status
    integer(c_int32_t), intent(in), optional :: code
    if (.not. present(status)) error stop "relight: " // text
    self%message = text
    status = RELIGHT_BAD_ARGUMENT
    if (present(code)) status = code
  end subroutine

end module
