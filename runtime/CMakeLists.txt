add_subdirectory(../compiler/ops formulas)

file(GLOB sources CONFIGURE_DEPENDS */*.c ../compiler/*/*.c ../compiler/templates/*/*.c)
add_library(graft SHARED ${sources})
target_include_directories(graft PUBLIC ..)
target_link_libraries(graft PUBLIC graft_abi PRIVATE graft_formulas Threads::Threads m ${CMAKE_DL_LIBS})

# The C tests call into every layer, so a build with them exports everything.
if(NOT GRAFT_BUILD_TESTS)
  set_target_properties(graft PROPERTIES C_VISIBILITY_PRESET hidden DEFINE_SYMBOL GRAFT_EXPORTS)
endif()

# An op's path crosses many small files, and has to cost less than PyTorch's own.
target_compile_options(graft PRIVATE -fno-plt -fno-semantic-interposition)
include(CheckCCompilerFlag)
# GCC otherwise clears each small struct with `rep stos`, which is slow to start.
check_c_compiler_flag(-mstringop-strategy=vector_loop has_stringop_strategy)
if(has_stringop_strategy)
  target_compile_options(graft PRIVATE
    "$<$<CONFIG:Release>:-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign>")
endif()
target_link_options(graft PRIVATE LINKER:-Bsymbolic-functions)
include(CheckIPOSupported)
check_ipo_supported(RESULT can_link_time_optimize)
set_target_properties(graft PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${can_link_time_optimize})
