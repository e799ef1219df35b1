add_executable(resident_memory resident_memory.cc)
target_link_libraries(resident_memory PRIVATE Limber::runtime)

if(onednn_archive AND NOT LIMBER_SANITIZE)
  add_executable(against_onednn against_onednn.cc ${LIMBER_ONEDNN}/lib/compared.o)
  target_link_libraries(against_onednn PRIVATE limber_harness limber_dnnl)
endif()
