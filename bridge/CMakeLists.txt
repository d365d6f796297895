# The bridge of an editable install, which is unoptimised so that it rebuilds in seconds.
# Every other install builds its bridge in python/torch_graft/_startup/bridge_build.py.
enable_language(CXX)

set(query [[
import torch
from torch_graft._startup.bridge_flags import compile_flags
print(torch.__version__, *torch.__path__, *compile_flags(), sep=";", end="")
]])
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env TORCH_DEVICE_BACKEND_AUTOLOAD=0
          PYTHONPATH=${PROJECT_SOURCE_DIR}/python ${Python_EXECUTABLE} -c "${query}"
  OUTPUT_VARIABLE flags RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "An editable install needs PyTorch when it is built; use `make dev`")
endif()
list(POP_FRONT flags torch_version torch_folder)
list(TRANSFORM flags REPLACE "^-O2$" -O0)
string(REPLACE "-isystem;" "-isystem" flags "${flags}") # CMake drops a word that repeats.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_folder}/version.py
  ${PROJECT_SOURCE_DIR}/python/torch_graft/_startup/bridge_flags.py)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(slow_headers
  ATen/Context.h ATen/TensorIterator.h ATen/ThreadLocalState.h ATen/autocast_mode.h
  ATen/core/dispatch/Dispatcher.h torch/csrc/autograd/engine.h torch/custom_class.h torch/library.h)
if(-DUSE_DISTRIBUTED IN_LIST flags)
  list(APPEND slow_headers torch/csrc/distributed/c10d/ProcessGroup.hpp)
else()
  list(FILTER sources EXCLUDE REGEX "/distributed/[^/]*$")
endif()
list(TRANSFORM slow_headers REPLACE ".+" "<\\0>")

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
# A method that only a newer PyTorch declares cannot be marked `override`.
add_compile_options(${flags} -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:Clang>:-Wno-inconsistent-missing-override> $<$<BOOL:${GRAFT_WERROR}>:-Werror>)

# Even precompiled, PyTorch's headers cost each unit seconds, so a folder is one unit.
add_library(graft_bridge MODULE ${sources})
target_precompile_headers(graft_bridge PRIVATE ${slow_headers})
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()
set_target_properties(graft_bridge PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON EXPORT_COMPILE_COMMANDS OFF
  PREFIX "" OUTPUT_NAME bridge-torch${torch_version}-editable)
target_link_directories(graft_bridge PRIVATE ${torch_folder}/lib)
target_link_libraries(graft_bridge PRIVATE $<LINK_ONLY:graft> torch_cpu c10)
target_link_options(graft_bridge PRIVATE LINKER:-z,defs)
install(TARGETS graft_bridge LIBRARY DESTINATION torch_graft)

# Editors need a plain command for each file in compile_commands.json.
add_library(graft_bridge_files OBJECT EXCLUDE_FROM_ALL ${sources})
