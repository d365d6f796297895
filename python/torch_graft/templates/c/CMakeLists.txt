cmake_minimum_required(VERSION 3.20)
project(acme_graft LANGUAGES C)

file(GLOB sources CONFIGURE_DEPENDS src/*.c)
add_library(device MODULE ${sources})
set_target_properties(device PROPERTIES PREFIX "" C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_compile_options(device PRIVATE -Wall)
# A copy of Graft's headers. What is built with them runs on every later Graft 1.
target_include_directories(device PRIVATE include)
target_link_libraries(device PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS device LIBRARY DESTINATION acme_graft)
install(FILES src/acme_graft/device.toml DESTINATION acme_graft) # Also when editable.
