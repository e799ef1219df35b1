# Makes the build fail if a library's files include those of a library that it does not list. All
# share one include path, so the compiler alone would not notice.

# Notes which folders the files in `folders` may include from.
function(limber_declare_layer target folders public private)
  set(own "")
  foreach(folder IN LISTS folders)
    cmake_path(ABSOLUTE_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    list(APPEND own ${folder})
  endforeach()
  set(offered ${own})
  set(allowed ${own})
  foreach(library IN LISTS public private)
    get_property(more GLOBAL PROPERTY LIMBER_OFFERED_BY_${library})
    list(APPEND allowed ${more})
    if(library IN_LIST public)
      list(APPEND offered ${more})
    endif()
  endforeach()
  set_property(GLOBAL PROPERTY LIMBER_OFFERED_BY_${target} ${offered})
  list(REMOVE_DUPLICATES allowed)
  list(JOIN allowed " " allowed)
  foreach(folder IN LISTS own)
    set_property(GLOBAL APPEND_STRING PROPERTY LIMBER_LAYERS "layer(${folder} ${allowed})\n")
  endforeach()
endfunction()

# Checks the libraries that are declared so far, before any is compiled.
function(limber_check_layers)
  get_property(layers GLOBAL PROPERTY LIMBER_LAYERS)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/layers.cmake CONTENT "${layers}")
  add_custom_target(layers WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${CMAKE_COMMAND} -DLAYERS=${PROJECT_BINARY_DIR}/layers.cmake
            -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_layers.cmake)
  add_dependencies(limber_support layers)
endfunction()
