cmake_minimum_required(VERSION 3.26)
project(graft LANGUAGES C)

option(GRAFT_BUILD_TESTS "Build the C tests" OFF)
option(GRAFT_WERROR "Treat warnings as errors" OFF)
set(GRAFT_BRIDGES "" CACHE PATH "A folder that `graft build --into` has filled, to put in the wheel")
set(GRAFT_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Threads REQUIRED)
if(SKBUILD)
  if(SKBUILD_SABI_COMPONENT)
    find_package(Python REQUIRED COMPONENTS Interpreter ${SKBUILD_SABI_COMPONENT})
    set(limited_api USE_SABI 3.10)
  else() # A free-threaded Python has no limited API, so the wheel is for that one version.
    find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  endif()
endif()

# The build type of an editable install: asserts are on, and there is no slow link-time optimisation.
set(CMAKE_C_FLAGS_EDITABLE "-O2 -g")

# The plugin header, and the flags for all of the project's C.
add_library(graft_abi INTERFACE)
target_include_directories(graft_abi INTERFACE include)
target_compile_definitions(graft_abi INTERFACE _GNU_SOURCE)
# A fused multiply-add that the source does not ask for would change results, as Clang's do on Arm.
target_compile_options(graft_abi INTERFACE -ffp-contract=off
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-unused-parameter
  $<$<BOOL:${GRAFT_WERROR}>:-Werror>)

if(GRAFT_SANITIZE)
  add_compile_options(-fsanitize=${GRAFT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${GRAFT_SANITIZE})
endif()

if(GRAFT_BUILD_TESTS)
  enable_testing()
  add_library(graft_testing INTERFACE)
  target_include_directories(graft_testing INTERFACE .)
endif()

add_subdirectory(runtime)
add_subdirectory(devices)
add_subdirectory(contract)
if(GRAFT_BUILD_TESTS)
  add_subdirectory(tests/runtime)
endif()

if(SKBUILD)
  file(GLOB extension_sources CONFIGURE_DEPENDS python/csrc/*.c)
  python_add_library(_runtime MODULE ${limited_api} WITH_SOABI ${extension_sources})
  target_include_directories(_runtime PRIVATE .)
  target_link_libraries(_runtime PRIVATE graft Threads::Threads)
  # Python's tables hold functions as void pointers. -fexceptions makes pthread_cleanup_push free.
  set_source_files_properties(${extension_sources} PROPERTIES
    COMPILE_OPTIONS "-Wno-pedantic;-fexceptions;-fno-plt")
  set_target_properties(_runtime PROPERTIES INSTALL_RPATH "$ORIGIN" C_VISIBILITY_PRESET hidden)
  install(TARGETS _runtime graft LIBRARY DESTINATION torch_graft)

  install(DIRECTORY include DESTINATION torch_graft)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(GraftConfigVersion.cmake
    VERSION ${SKBUILD_PROJECT_VERSION} COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
  install(FILES cmake/GraftConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/GraftConfigVersion.cmake
    DESTINATION torch_graft/share/cmake/Graft)
  configure_file(cmake/graft.pc.in graft.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/graft.pc DESTINATION torch_graft/share/pkgconfig)
endif()

if(SKBUILD_STATE STREQUAL "editable")
  add_subdirectory(bridge)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/compile_commands.json
    ${PROJECT_SOURCE_DIR}/compile_commands.json SYMBOLIC)
elseif(SKBUILD)
  if(GRAFT_BRIDGES)
    install(DIRECTORY ${GRAFT_BRIDGES}/ DESTINATION torch_graft/bridges)
  endif()
  # Any other bridge is compiled on the user's machine, against the PyTorch that is there.
  install(DIRECTORY bridge runtime DESTINATION torch_graft/src
    FILES_MATCHING PATTERN "*.cpp" PATTERN "*.h" PATTERN testing.h EXCLUDE)
  install(FILES compiler/graph.h compiler/programs.h compiler/tuning.h
    DESTINATION torch_graft/src/compiler)
  install(FILES compiler/schedule/tuning.h DESTINATION torch_graft/src/compiler/schedule)
endif()
