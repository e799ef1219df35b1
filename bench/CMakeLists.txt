add_executable(resident_memory resident_memory.cc)
target_link_libraries(resident_memory PRIVATE Limber::runtime)

if(onednn_archive AND NOT LIMBER_SANITIZE)
  add_executable(against_onednn against_onednn.cc ${LIMBER_ONEDNN}/lib/compared.o)
  target_link_libraries(against_onednn PRIVATE limber_harness limber_dnnl)
endif()

add_library(time_from_c OBJECT time_from_c.c)
target_include_directories(time_from_c PRIVATE ${PROJECT_SOURCE_DIR}/bindings/c)
add_executable(time_full)
target_link_libraries(time_full PRIVATE time_from_c Limber::c)
add_executable(time_lite)
target_link_libraries(time_lite PRIVATE time_from_c Limber::lite_c)
