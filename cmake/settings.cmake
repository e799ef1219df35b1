# How everything is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# Hot loops are generated at run time, so -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -ffunction-sections -fdata-sections -fvisibility-inlines-hidden
                    -fno-semantic-interposition)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
add_compile_definitions(LIMBER_VERSION="${PROJECT_VERSION}")

if(LIMBER_SANITIZE)
  add_compile_options(-fsanitize=${LIMBER_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${LIMBER_SANITIZE})
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # With relative paths, other checkouts and wheel builds find the same objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# limber_library(NAME FOLDER... [EXCEPT SOURCE...] [PUBLIC LIB...] [PRIVATE LIB...]) builds the
# sources of the folders.
function(limber_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "EXCEPT;PUBLIC;PRIVATE")
  list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
  list(REMOVE_ITEM sources ${arg_EXCEPT})
  add_library(limber_${name} STATIC ${sources})
  target_include_directories(limber_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(limber_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  limber_declare_layer(limber_${name} "${arg_UNPARSED_ARGUMENTS}" "${arg_PUBLIC}" "${arg_PRIVATE}")
endfunction()

# Defines `macro` in `source` as a hash of the files that match the patterns, and keeps it current.
function(limber_stamp_sources source macro)
  file(GLOB files ${ARGN})
  set(hashes "")
  foreach(file IN LISTS files)
    file(MD5 ${file} hash)
    string(APPEND hashes ${hash})
  endforeach()
  string(MD5 stamp "${hashes}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS ${macro}="${stamp}")
endfunction()

# Gives `target` the header FOLDER/NAME_generated.h for each FlatBuffers schema FOLDER/NAME.fbs.
function(limber_schemas target)
  foreach(schema IN LISTS ARGN)
    cmake_path(GET schema PARENT_PATH folder)
    string(REPLACE .fbs _generated.h header ${PROJECT_BINARY_DIR}/generated/${schema})
    add_custom_command(OUTPUT ${header} DEPENDS ${schema} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      COMMAND ${FLATC} --cpp --cpp-std c++17 --keep-prefix -I .
              -o ${PROJECT_BINARY_DIR}/generated/${folder} ${schema})
    target_sources(${target} PRIVATE ${header})
  endforeach()
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()
