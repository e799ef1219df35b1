# Gives `source` the functions of libclc that GPU kernels call, as the file LIMBER_DEVICE_MATH.
function(limber_device_math source)
  find_file(LIBCLC_NVPTX clc/nvptx64--nvidiacl.bc HINTS /usr/lib /usr/share REQUIRED)
  find_program(LLVM_EXTRACT llvm-extract HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
  set(bitcode ${PROJECT_BINARY_DIR}/generated/device_math.bc)
  add_custom_command(OUTPUT ${bitcode} DEPENDS ${LIBCLC_NVPTX} VERBATIM
    COMMAND ${LLVM_EXTRACT} --recursive --keep-const-init ${LIBCLC_NVPTX} -o ${bitcode}
            "--rfunc=^_Z[0-9](a?(sin|cos|tan)h?|exp|log|erf|pow|fmod)(f|d|ff|dd)$")
  set_source_files_properties(${source} PROPERTIES
    OBJECT_DEPENDS ${bitcode} COMPILE_DEFINITIONS LIMBER_DEVICE_MATH="${bitcode}")
endfunction()
