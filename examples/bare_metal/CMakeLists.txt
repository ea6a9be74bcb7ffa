cmake_minimum_required(VERSION 3.18)
project(classifier C)

find_package(Python3 REQUIRED)
find_program(EDGEGEN_EXECUTABLE edgegen REQUIRED)
execute_process(COMMAND "${EDGEGEN_EXECUTABLE}" --cmake-dir OUTPUT_VARIABLE edgegen_dir OUTPUT_STRIP_TRAILING_WHITESPACE)
include("${edgegen_dir}/edgegen.cmake")

set(data "${CMAKE_CURRENT_SOURCE_DIR}/../fashion_mnist")
edgegen_add_model(fashion
    MODEL "${data}/model.onnx"
    CALIBRATION "${data}/calibration.npz"
    OPTIONS --target cortex-m4 --input-range 0:255 --input-type uint8)

add_custom_command(
    OUTPUT photos.h
    COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/embed_photos.py" "${data}/test.npz" photos.h
    DEPENDS embed_photos.py "${data}/test.npz"
    VERBATIM)

add_executable(classifier main.c board.c photos.h)
target_include_directories(classifier PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(classifier PRIVATE fashion)
target_link_options(classifier PRIVATE -nostartfiles -Wl,--gc-sections "-T${CMAKE_CURRENT_SOURCE_DIR}/board.ld")

add_custom_target(run
    COMMAND qemu-system-arm -machine mps2-an386 -nodefaults -display none -semihosting -kernel $<TARGET_FILE:classifier>
    VERBATIM)
