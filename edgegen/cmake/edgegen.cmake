# edgegen_add_model(<name> MODEL <file.onnx> [CALIBRATION <data>] [OPTIONS <word>...] [DEPENDS <file>...])
#
# Adds the static library <name>, whose <name>.c and <name>.h are generated again whenever the model, the data, the
# options, a file that an option names or a file in DEPENDS changes. Paths are relative to the current source folder.
include_guard(GLOBAL)

function(edgegen_add_model name)
    cmake_parse_arguments(PARSE_ARGV 1 GIVEN "" "MODEL;CALIBRATION" "OPTIONS;DEPENDS")
    if(NOT GIVEN_MODEL OR GIVEN_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "Call edgegen_add_model(<name> MODEL <file> [CALIBRATION <data>] [OPTIONS <word>...])")
    endif()
    find_program(EDGEGEN_EXECUTABLE edgegen NO_CMAKE_FIND_ROOT_PATH REQUIRED)

    get_filename_component(model "${GIVEN_MODEL}" ABSOLUTE)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/edgegen/${name}")
    # Exporters put a large model's weights beside it, in model.onnx.data or model.onnx_data.
    file(GLOB weights CONFIGURE_DEPENDS "${model}?data")
    set(inputs "${model}" ${weights} ${GIVEN_DEPENDS})

    if(GIVEN_CALIBRATION)
        list(APPEND GIVEN_OPTIONS --calibration "${GIVEN_CALIBRATION}")
    endif()
    set(takes_a_path "--(calibration|features|test-vectors)")
    list(TRANSFORM GIVEN_OPTIONS REPLACE "^(${takes_a_path})=" "\\1;") # --features=FILE becomes two words
    set(arguments "${model}" --name ${name} -o "${folder}")
    set(previous "")
    foreach(word ${GIVEN_OPTIONS})
        if(previous MATCHES "^${takes_a_path}$")
            get_filename_component(word "${word}" ABSOLUTE)
            set(files "${word}")
            if(IS_DIRECTORY "${word}")
                file(GLOB_RECURSE files CONFIGURE_DEPENDS "${word}/*")
            endif()
            list(APPEND inputs ${files})
        endif()
        list(APPEND arguments "${word}")
        set(previous "${word}")
    endforeach()

    # This file is touched only when its text changes, so that Make too notices new options and removed samples.
    file(GENERATE OUTPUT "${folder}/recipe.txt" CONTENT "${arguments}\n${inputs}\n")
    add_custom_command(
        OUTPUT "${folder}/${name}.c" "${folder}/${name}.h"
        # The two files belong to CMake's build folder, whichever version of edgegen wrote them.
        COMMAND "${CMAKE_COMMAND}" -E rm -f "${folder}/${name}.c" "${folder}/${name}.h"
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
