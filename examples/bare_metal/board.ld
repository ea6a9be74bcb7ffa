/* As much memory as a small Cortex-M4 has. */
MEMORY
{
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 128K
    RAM   (rw) : ORIGIN = 0x20000000, LENGTH = 32K
}

ENTRY(on_reset)
stack_start = ORIGIN(RAM) + LENGTH(RAM);

SECTIONS
{
    .text : { KEEP(*(.vector_table)) *(.text*) *(.rodata*) . = ALIGN(4); } > FLASH
    .data : { data_start = .; *(.data*) . = ALIGN(4); zeros_start = .; } > RAM AT > FLASH
    .bss : { *(.bss*) . = ALIGN(4); zeros_end = .; } > RAM
    data_in_flash = LOADADDR(.data);
}
