add_library(limber_cli STATIC
  folder.cc inputs.cc json_values.cc npy.cc npz.cc outputs.cc progress.cc safetensors.cc streaming.cc
  timing.cc tool.cc)
target_link_libraries(limber_cli
  PUBLIC limber_api CLI11::CLI11
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::libzip)

foreach(tool vmcompile vminspect vmrun)
  add_executable(${tool} ${tool}.cc)
  target_link_libraries(${tool} PRIVATE limber_cli)
endforeach()
target_sources(vminspect PRIVATE size_checks.cc size_constraints.cc)
target_link_libraries(vmcompile PRIVATE limber_compile_file)
