add_executable(resident_memory resident_memory.cc)
target_link_libraries(resident_memory PRIVATE Limber::runtime)

# oneDNN's own CMake package insists on OpenCL. The comparison is written for its version 2 API.
find_library(DNNL_LIBRARY libdnnl.so.2)
find_file(DNNL_HEADER dnnl.hpp)
if(DNNL_LIBRARY AND DNNL_HEADER)
  add_executable(against_onednn against_onednn.cc)
  target_link_libraries(against_onednn PRIVATE limber_harness ${DNNL_LIBRARY})
endif()
