# Stand-ins for the commands of Zephyr's build that a module uses.
macro(zephyr_library_named name)
    set(library ${name})
    add_library(${library} STATIC)
    target_link_libraries(application ${library})
endmacro()

function(zephyr_library_sources)
    target_sources(${library} PRIVATE ${ARGN})
endfunction()

function(zephyr_include_directories)
    target_include_directories(application PRIVATE ${ARGN})
endfunction()
