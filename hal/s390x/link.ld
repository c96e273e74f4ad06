/* The stack is everything between the prefix area and the image: see src/machine/boot.rs. */
ENTRY(_start)
SECTIONS {
  . = 0x100000;
  .text : { __stack_top = .; KEEP(*(.text.entry)) *(.text .text.*) }
  /* QEMU retranslates code whenever something else in its page is written. */
  .parameter_format : ALIGN(4096) { KEEP(*(.parameter_format)) }
  .rodata : { *(.rodata .rodata.*) }
  .data : ALIGN(4096) { *(.data .data.*) *(.got) }
  .bss : ALIGN(4096) { __bss_start = .; *(.bss .bss.*) . = ALIGN(4096); __bss_end = .; }
  __parameters = .;
  /DISCARD/ : { *(.eh_frame*) }
}
