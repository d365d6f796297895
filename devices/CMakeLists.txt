find_package(Threads REQUIRED)
find_package(Python QUIET COMPONENTS Interpreter)

# Builds <name>.so, and its tests, from the given files of the folder <name>.
function(graft_add_device name)
  list(TRANSFORM ARGN PREPEND ${name}/ OUTPUT_VARIABLE sources)
  list(APPEND sources common/identity.c common/scalar.c common/settings.c common/strided.c)

  add_library(graft_${name} MODULE ${sources})
  set_target_properties(graft_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name} SUFFIX .so)
  install(TARGETS graft_${name} LIBRARY DESTINATION torch_graft/devices)
  set(targets graft_${name})

  if(GRAFT_BUILD_TESTS)
    file(GLOB tests CONFIGURE_DEPENDS ${name}/*_test.c)
    foreach(test IN LISTS tests)
      cmake_path(GET test STEM stem)
      add_executable(${name}_${stem} ${test} common/harness.c ${sources})
      target_link_libraries(${name}_${stem} PRIVATE graft_contract_host)
      add_test(NAME ${name}_${stem} COMMAND ${name}_${stem})
      list(APPEND targets ${name}_${stem})
    endforeach()
  endif()

  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
    target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
    # A fused multiply-add that the source does not ask for would change results.
    target_compile_options(${target} PRIVATE -ffp-contract=off $<$<NOT:$<CONFIG:Debug>>:-O3>)
    target_link_libraries(${target} PRIVATE graft_abi Threads::Threads m ${CMAKE_DL_LIBS})
  endforeach()
endfunction()

# A device that only says what it lacks.
function(graft_add_unbuilt_device name need)
  set(GRAFT_BUILD_TESTS OFF)
  graft_add_device(${name} ../common/unbuilt.c)
  target_compile_definitions(graft_${name} PRIVATE UNBUILT_NAME="${name}" "UNBUILT_NEED=\"${need}\"")
endfunction()

graft_add_device(host host.c kernels.c loops.c programs.c ../common/cc.c ../common/processor.c)
# Unrolled, these loops keep up with the wider vectors that PyTorch picks at run time.
set_source_files_properties(host/loops.c PROPERTIES COMPILE_OPTIONS -funroll-loops)
graft_add_device(sim
  dtype.c elementwise.c indexing.c injection.c kernels.c launch.c matmul.c memory.c options.c
  products.c programs.c sim.c stream.c transfer.c ../common/cc.c ../common/processor.c)

graft_add_device(nv api.c matmul.c memory.c nv.c program.c stream.c target.c
  ../common/blas.c ../common/libraries.c)
# Where NVIDIA's wheels for CUDA 13 and 12 put NVRTC and cuBLASLt, as seen from the installed plugin.
set(nvidia_folders cu13 cuda_nvrtc cublas)
set(site $ORIGIN/../..)
if(SKBUILD_STATE STREQUAL "editable")
  set(site ${Python_SITEARCH}) # The plugin stays in the build folder.
endif()
list(TRANSFORM nvidia_folders REPLACE ".+" "${site}/nvidia/\\0/lib")
set_target_properties(graft_nv PROPERTIES INSTALL_RPATH "${nvidia_folders}")

find_path(GRAFT_OPENCL_HEADERS CL/cl.h DOC "The folder that holds CL/cl.h, or OFF")
block()
  # PoCL and its LLVM are neither clean nor quick under sanitizers.
  if(GRAFT_SANITIZE OR NOT GRAFT_OPENCL_HEADERS)
    set(GRAFT_BUILD_TESTS OFF)
  endif()
  if(GRAFT_OPENCL_HEADERS)
    graft_add_device(ocl
      api.c enumerate.c matmul.c memory.c ocl.c options.c plain_matmul.c program.c stream.c target.c
      validate.c ../common/libraries.c ../common/processor.c)
    target_include_directories(graft_ocl SYSTEM PRIVATE ${GRAFT_OPENCL_HEADERS})
  else()
    graft_add_unbuilt_device(ocl "OpenCL's headers (on Debian, ocl-icd-opencl-dev)")
  endif()
  if(GRAFT_BUILD_TESTS)
    target_include_directories(ocl_ocl_test SYSTEM PRIVATE ${GRAFT_OPENCL_HEADERS})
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
endblock()

# PJRT's header comes with OpenXLA's CPU plugin, which the package needs for its build.
if(Python_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import xla_plugins.xla_cpu_pjrt as it; print(*it.__path__)"
    OUTPUT_VARIABLE xla_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(GRAFT_PJRT_HEADERS pjrt_c_api.h HINTS ${xla_folder}/include
  DOC "The folder that holds pjrt_c_api.h, or OFF")
if(GRAFT_PJRT_HEADERS)
  graft_add_device(pjrt
    api.c arithmetic.c client.c executable.c hlo.c memory.c options.c pjrt.c program.c storage.c
    stream.c strided.c subnormals.c translate.c types.c ../common/processor.c)
  target_include_directories(graft_pjrt SYSTEM PRIVATE ${GRAFT_PJRT_HEADERS})
else()
  graft_add_unbuilt_device(pjrt "PJRT's header (in the Python package xla-cpu-pjrt)")
endif()
install(FILES pjrt/pjrt.toml DESTINATION torch_graft/devices)
