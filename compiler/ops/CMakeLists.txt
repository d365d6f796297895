# Checks the formula files, and compiles their syntax tree into graft_formulas.

# In this order, since a function has to come before its callers.
set(prelude lists tensors arithmetic reductions indices windows loops matrices gamma spectra)
list(TRANSFORM prelude REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/prelude/\\0.formula")
file(GLOB formulas CONFIGURE_DEPENDS *.formula linalg/*.formula)

file(GLOB parser_sources CONFIGURE_DEPENDS ../lang/parser/*.c)
list(FILTER parser_sources EXCLUDE REGEX "/main\\.c$")
set(main_source ${CMAKE_CURRENT_SOURCE_DIR}/../lang/parser/main.c)
add_library(graft_parser STATIC EXCLUDE_FROM_ALL ${parser_sources})
target_include_directories(graft_parser PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(graft_parser PUBLIC graft_abi)

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  find_program(GRAFT_BUILD_CC NAMES $ENV{CC_FOR_BUILD} cc gcc clang REQUIRED NO_CMAKE_FIND_ROOT_PATH
    DOC "A C compiler whose programs run on the machine that builds")
  set(formulas_to_c ${CMAKE_CURRENT_BINARY_DIR}/graft_formulas_to_c)
  file(GLOB headers CONFIGURE_DEPENDS ../lang/*.h ../lang/parser/*.h ../ir/*.h)
  add_custom_command(OUTPUT ${formulas_to_c}
    COMMAND ${GRAFT_BUILD_CC} -std=c11 -D_GNU_SOURCE -I${PROJECT_SOURCE_DIR}
            -I${PROJECT_SOURCE_DIR}/include ${parser_sources} ${main_source} -o ${formulas_to_c}
    DEPENDS ${parser_sources} ${main_source} ${headers}
    VERBATIM)
else()
  set(formulas_to_c graft_formulas_to_c)
  add_executable(graft_formulas_to_c ${main_source})
  target_link_libraries(graft_formulas_to_c PRIVATE graft_parser)
endif()

add_custom_command(OUTPUT formulas.c
  COMMAND ${formulas_to_c} formulas.c ${prelude} -- ${formulas}
  DEPENDS ${formulas_to_c} ${prelude} ${formulas}
  COMMENT "Checking the formulas"
  VERBATIM)
add_library(graft_formulas OBJECT ${CMAKE_CURRENT_BINARY_DIR}/formulas.c)
target_include_directories(graft_formulas PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(graft_formulas PRIVATE graft_abi)
set_target_properties(graft_formulas PROPERTIES
  POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
