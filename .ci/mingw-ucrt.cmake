# Cross-compiles for 64-bit Windows with Debian's MinGW. `.ci/windows` sets the two variables.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)

# Descriptors belong to a C runtime, so the module must use CPython's (UCRT) and not MinGW's
# default (msvcrt). Debian's winpthreads still asks for msvcrt's _setjmp.
set(CMAKE_CXX_FLAGS_INIT "-D_UCRT -specs=$ENV{UCRT_SPECS}")
foreach(kind MODULE EXE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-static -Wl,-u,__intrinsic_setjmp,--defsym,_setjmp=__intrinsic_setjmp")
endforeach()

file(GLOB import_library "$ENV{WINDOWS_PYTHON}/libs/python3??.lib")
set(Python_LIBRARY "${import_library}" CACHE FILEPATH "" FORCE)
set(Python_INCLUDE_DIR "$ENV{WINDOWS_PYTHON}/include" CACHE PATH "" FORCE)
