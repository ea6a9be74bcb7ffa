/* The board's addresses and sizes are given with --defsym. */
MEMORY
{
    VECTORS (r)  : ORIGIN = BOARD_VECTORS, LENGTH = 1K
    FLASH   (rx) : ORIGIN = BOARD_FLASH,   LENGTH = BOARD_FLASH_BYTES
    RAM     (rw) : ORIGIN = BOARD_RAM,     LENGTH = BOARD_RAM_BYTES
}

ENTRY(reset)

SECTIONS
{
    .vectors : { KEEP(*(.vectors)) } > VECTORS
    .text : { *(.text .text.*) } > FLASH
    .rodata : { *(.rodata .rodata.*) *(.ARM.extab*) } > FLASH
    .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } > FLASH
    .stack (NOLOAD) : { stack_limit = .; . += 64K; stack_top = .; } > RAM
    .data : ALIGN(16) { data_begin = .; *(.data .data.*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : ALIGN(16) { bss_begin = .; *(.bss .bss.* COMMON) . = ALIGN(8); bss_end = .; } > RAM
    data_image = LOADADDR(.data);
    end = bss_end;
    ram_end = ORIGIN(RAM) + LENGTH(RAM);
}
