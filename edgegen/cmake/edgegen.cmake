# edgegen_add_model(<name> MODEL <file.onnx> [CALIBRATION <data>] [OPTIONS <word>...] [DEPENDS <file>...])
#
# Adds the static library <name>, whose <name>.c and <name>.h are generated again whenever the model, the data, the
# options or a file in DEPENDS (such as the model's external weights) changes.
include_guard(GLOBAL)

function(edgegen_add_model name)
    cmake_parse_arguments(PARSE_ARGV 1 GIVEN "" "MODEL;CALIBRATION" "OPTIONS;DEPENDS")
    if(NOT GIVEN_MODEL OR GIVEN_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "Call edgegen_add_model(<name> MODEL <file> [CALIBRATION <data>] [OPTIONS <word>...])")
    endif()
    find_program(EDGEGEN_EXECUTABLE edgegen NO_CMAKE_FIND_ROOT_PATH REQUIRED)

    get_filename_component(model "${GIVEN_MODEL}" ABSOLUTE)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/edgegen/${name}")
    set(arguments "${model}" --name ${name} -o "${folder}" ${GIVEN_OPTIONS})
    set(inputs "${model}" ${GIVEN_DEPENDS})
    if(GIVEN_CALIBRATION)
        get_filename_component(data "${GIVEN_CALIBRATION}" ABSOLUTE)
        list(APPEND arguments --calibration "${data}")
        if(IS_DIRECTORY "${data}")
            file(GLOB_RECURSE data CONFIGURE_DEPENDS "${data}/*")
        endif()
        list(APPEND inputs ${data})
    endif()

    # This file is touched only when its text changes, so that Make too notices new options and removed samples.
    file(GENERATE OUTPUT "${folder}/recipe.txt" CONTENT "${arguments}\n${inputs}\n")
    add_custom_command(
        OUTPUT "${folder}/${name}.c" "${folder}/${name}.h"
        COMMAND "${EDGEGEN_EXECUTABLE}" build ${arguments}
        DEPENDS ${inputs} "${folder}/recipe.txt" "${EDGEGEN_EXECUTABLE}"
        COMMENT "Generating C from ${GIVEN_MODEL}"
        VERBATIM)

    add_library(${name} STATIC "${folder}/${name}.c" "${folder}/${name}.h")
    target_include_directories(${name} PUBLIC "${folder}")
    target_compile_features(${name} PRIVATE c_std_99)
    if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
        target_compile_options(${name} PRIVATE -ffunction-sections -fdata-sections)
    endif()
endfunction()
