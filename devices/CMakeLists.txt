# The bundled devices. Each declares what it uses of a vendor's API, so all build on any machine.

add_library(graft_device_flags INTERFACE)
target_include_directories(graft_device_flags INTERFACE .)
target_compile_options(graft_device_flags INTERFACE $<$<NOT:$<CONFIG:Debug>>:-O3>)
target_link_libraries(graft_device_flags INTERFACE graft_abi Threads::Threads m ${CMAKE_DL_LIBS})
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# An archive, so that each device gets only the files that it calls.
file(GLOB sources CONFIGURE_DEPENDS common/*.c)
list(FILTER sources EXCLUDE REGEX "/harness\\.c$")
add_library(graft_device_common STATIC ${sources})
target_link_libraries(graft_device_common PUBLIC graft_device_flags)

# Builds <name>.so from the folder <name>, and a test from each *_test.c in it.
function(graft_add_device name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.c)
  set(tests ${sources})
  list(FILTER sources EXCLUDE REGEX "_test\\.c$")
  list(FILTER tests INCLUDE REGEX "_test\\.c$")

  add_library(graft_${name}_objects OBJECT ${sources})
  target_link_libraries(graft_${name}_objects PUBLIC graft_device_common)
  add_library(graft_${name} MODULE)
  target_link_libraries(graft_${name} PRIVATE graft_${name}_objects)
  set_target_properties(graft_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name} SUFFIX .so)
  install(TARGETS graft_${name} LIBRARY DESTINATION torch_graft/devices)

  if(GRAFT_BUILD_TESTS)
    foreach(test IN LISTS tests)
      cmake_path(GET test STEM stem)
      add_executable(${name}_${stem} ${test} common/harness.c)
      target_link_libraries(${name}_${stem} PRIVATE graft_${name}_objects graft_contract_host)
      add_test(NAME ${name}_${stem} COMMAND ${name}_${stem})
    endforeach()
  endif()
endfunction()

graft_add_device(host)
# Unrolled, these loops keep up with the wider vectors that PyTorch picks at run time.
set_source_files_properties(host/loops.c PROPERTIES COMPILE_OPTIONS -funroll-loops)

graft_add_device(sim)

# No Python runs under an emulator, so only these check the kernels that `cc` compiles there.
if(GRAFT_BUILD_TESTS AND CMAKE_CROSSCOMPILING)
  foreach(name IN ITEMS host sim)
    add_test(NAME ${name}_contract
      COMMAND graft-contract --options programs=all $<TARGET_FILE:graft_${name}>)
  endforeach()
endif()

graft_add_device(pjrt)
install(FILES pjrt/pjrt.toml DESTINATION torch_graft/devices)

graft_add_device(nv)
# Where NVIDIA's wheels for CUDA 13 and 12 put NVRTC and cuBLASLt, as seen from the installed plugin.
set(nvidia_folders cu13 cuda_nvrtc cublas)
set(site $ORIGIN/../..)
if(SKBUILD_STATE STREQUAL "editable")
  set(site ${Python_SITEARCH}) # The plugin stays in the build folder.
endif()
list(TRANSFORM nvidia_folders REPLACE ".+" "${site}/nvidia/\\0/lib")
set_target_properties(graft_nv PROPERTIES INSTALL_RPATH "${nvidia_folders}")

# PoCL and its LLVM are neither clean nor quick under sanitizers, and an emulator has no driver.
if(GRAFT_SANITIZE OR CMAKE_CROSSCOMPILING)
  set(GRAFT_BUILD_TESTS OFF)
endif()
graft_add_device(ocl)
if(GRAFT_BUILD_TESTS)
  set_tests_properties(ocl_ocl_test PROPERTIES SKIP_RETURN_CODE 77)
  # CLBlast takes half a minute to compile its kernels for each dtype, so float64 is left out.
  add_test(NAME ocl_contract COMMAND graft-contract --timeout 300 --options clblast=1
    $<TARGET_FILE:graft_ocl>
    startup/ device/ memory/ streams/ events/ threads/ kernels/ programs/ products/float32
    products/large)
  set_tests_properties(ocl_contract PROPERTIES SKIP_REGULAR_EXPRESSION "ocl: no OpenCL")
  find_program(GRAFT_OCLGRIND oclgrind)
  if(GRAFT_OCLGRIND)
    add_test(NAME ocl_oclgrind
      COMMAND ${GRAFT_OCLGRIND} --data-races $<TARGET_FILE:ocl_ocl_test> --simulated)
    # It reports a bad access, and goes on.
    set_tests_properties(ocl_oclgrind PROPERTIES FAIL_REGULAR_EXPRESSION "Kernel: graft_kernel")
  endif()
endif()
