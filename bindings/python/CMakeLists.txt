find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE
  cache.cc metadata.cc module.cc session.cc together.cc values.cc)
target_link_libraries(_native PRIVATE limber_api)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS _native vmcompile DESTINATION limber)
  install(TARGETS vmcompile vminspect vmrun DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

# The build folder's python/ can go on PYTHONPATH.
set(package ${PROJECT_BINARY_DIR}/python/limber)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS limber/*.py* limber/onnxruntime)
foreach(file IN LISTS files ITEMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/vmcompile)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
