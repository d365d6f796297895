# This folder is also a project of its own, so that a cross-compiler builds nothing else.
cmake_minimum_required(VERSION 3.16)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(graft_contract LANGUAGES C)
  find_package(Threads REQUIRED)
  add_library(graft_abi INTERFACE)
  target_include_directories(graft_abi INTERFACE ../include)
  target_compile_definitions(graft_abi INTERFACE _GNU_SOURCE)
  set(CMAKE_C_STANDARD 11)
endif()

set(reused compiler/emit/target.c runtime/base/arena.c runtime/base/dtype.c runtime/base/fault.c
  runtime/base/options.c runtime/base/status.c runtime/device/loader.c runtime/dispatch/schema.c)
list(TRANSFORM reused PREPEND ../)
# The checker's host also serves the tests of the bundled plugins.
add_library(graft_contract_host STATIC ${reused} fixture/services.c)
target_include_directories(graft_contract_host PUBLIC ..)
target_link_libraries(graft_contract_host PUBLIC graft_abi Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS clauses/*.c fixture/*.c)
list(FILTER sources EXCLUDE REGEX "/services\\.c$")
add_library(graft_contract_clauses OBJECT ${sources} child.c escape.c breadcrumb.c)
target_link_libraries(graft_contract_clauses PUBLIC graft_contract_host)

add_library(graft_contract SHARED contract.c)
add_executable(graft-contract main.c)
target_link_libraries(graft_contract PRIVATE graft_contract_clauses)
target_link_libraries(graft-contract PRIVATE graft_contract_clauses)
set_target_properties(graft_contract_host graft_contract_clauses graft_contract PROPERTIES
  C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)

install(TARGETS graft_contract graft-contract
  LIBRARY DESTINATION torch_graft RUNTIME DESTINATION torch_graft)
