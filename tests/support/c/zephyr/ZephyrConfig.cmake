# A stand-in for Zephyr's build system, which makes an application and its modules into a program for the host.
enable_language(C)
add_compile_options(-Wall -Wextra -Werror)
add_executable(app)
target_include_directories(app PRIVATE "${CMAKE_CURRENT_LIST_DIR}")
add_library(zephyr_interface INTERFACE)
target_link_libraries(app zephyr_interface)

macro(zephyr_library_named name)
    set(library ${name})
    add_library(${library} STATIC)
    target_link_libraries(${library} zephyr_interface)
    target_link_libraries(app ${library})
endmacro()

function(zephyr_library_sources)
    target_sources(${library} PRIVATE ${ARGN})
endfunction()

function(zephyr_include_directories)
    target_include_directories(zephyr_interface INTERFACE ${ARGN})
endfunction()

function(zephyr_compile_definitions)
    target_compile_definitions(zephyr_interface INTERFACE ${ARGN})
endfunction()

# Each option of a module is on.
foreach(module ${EXTRA_ZEPHYR_MODULES})
    file(READ "${module}/zephyr/module.yml" manifest)
    string(REGEX MATCH " cmake: ([^\n]+).* kconfig: ([^\n]+)" _ "${manifest}")
    set(folder "${module}/${CMAKE_MATCH_1}")
    file(READ "${module}/${CMAKE_MATCH_2}" kconfig)
    string(REGEX MATCH "\nconfig ([A-Z0-9_]+)" _ "${kconfig}")
    set(CONFIG_${CMAKE_MATCH_1} y)
    add_subdirectory("${folder}" modules/${CMAKE_MATCH_1})
endforeach()
