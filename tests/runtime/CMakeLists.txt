add_library(graft_fixture STATIC support/element.c support/mock.c support/mock_kernels.c support/fixture.c)
target_link_libraries(graft_fixture PUBLIC graft graft_parser graft_testing Threads::Threads)

file(GLOB tests CONFIGURE_DEPENDS */*_test.c ../compiler/*_test.c)
foreach(source IN LISTS tests)
  cmake_path(GET source STEM test)
  add_executable(${test} ${source})
  target_link_libraries(${test} PRIVATE graft_fixture)
  add_test(NAME ${test} COMMAND ${test})
endforeach()

add_library(graft_empty_library MODULE support/empty_library.c)
target_compile_definitions(loader_test PRIVATE EMPTY_LIBRARY="$<TARGET_FILE:graft_empty_library>")
add_dependencies(loader_test graft_empty_library)

foreach(test IN ITEMS group_test interop_test kernel_table_test loss_test thread_test)
  target_compile_definitions(${test} PRIVATE SIM_LIBRARY="$<TARGET_FILE:graft_sim>")
  add_dependencies(${test} graft_sim)
endforeach()

file(GLOB random_sources CONFIGURE_DEPENDS ../compiler/interpreter/*.c ../compiler/random/*.c)
target_sources(random_test PRIVATE ${random_sources})
target_link_libraries(random_test PRIVATE m ${CMAKE_DL_LIBS})
# The kernels that it compiles call the simulator.
set_target_properties(random_test PROPERTIES ENABLE_EXPORTS ON)
set_source_files_properties(../compiler/random/lanes.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

set(generator_sources ${random_sources})
list(FILTER generator_sources INCLUDE REGEX "/interpreter/|/generator.c|/recipes")
add_library(graft_generator STATIC ${generator_sources})
target_link_libraries(graft_generator PUBLIC graft_fixture m)
target_link_libraries(int64_test PRIVATE graft_generator)

foreach(test IN ITEMS bucketing_test series_test)
  target_sources(${test} PRIVATE ../plugins/interpreting.c ../compiler/random/guarded.c)
  target_link_libraries(${test} PRIVATE graft_generator)
endforeach()
