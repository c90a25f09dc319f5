# It learns how a rank ends from on_exit(), which macOS lacks.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_FOUND OR NOT LINUX)
  message(STATUS "Building without MPI, which training in several processes needs")
  return()
endif()

plait_add_plugin(mpi)
target_link_libraries(plait_mpi PRIVATE MPI::MPI_CXX)
