add_library(limber_cli STATIC
  folder.cc inputs.cc json_values.cc npy.cc npz.cc outputs.cc progress.cc safetensors.cc streaming.cc
  timing.cc tool.cc)
target_link_libraries(limber_cli
  PUBLIC limber_api_common CLI11::CLI11
  PRIVATE limber_cuda_mapping nlohmann_json::nlohmann_json PkgConfig::libzip)

add_library(limber_vmrun OBJECT vmrun.cc)
target_link_libraries(limber_vmrun PUBLIC limber_cli)
add_executable(vmrun-lite)
target_link_libraries(vmrun-lite PRIVATE limber_vmrun limber_api_lite)
if(LIMBER_LITE_ONLY)
  return()
endif()

add_executable(vmrun)
target_link_libraries(vmrun PRIVATE limber_vmrun limber_api)
foreach(tool vmcompile vminspect)
  add_executable(${tool} ${tool}.cc)
  target_link_libraries(${tool} PRIVATE limber_cli limber_api)
endforeach()
target_sources(vminspect PRIVATE size_checks.cc size_constraints.cc)
target_link_libraries(vmcompile PRIVATE limber_compile_file)
