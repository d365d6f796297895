# find_package(Graft) gives Graft::plugin, which is only headers: a plugin links to nothing of Graft.
if(NOT TARGET Graft::plugin)
  get_filename_component(Graft_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  add_library(Graft::plugin INTERFACE IMPORTED)
  set_target_properties(Graft::plugin PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${Graft_INCLUDE_DIR}")
endif()
