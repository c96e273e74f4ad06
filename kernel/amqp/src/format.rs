//! Format codes, and how the bytes after each are laid out.

use crate::Fault;

/// How deep lists, maps, arrays and described values may be nested in a message.
pub const NESTING_MAX: usize = 100;
/// Ten bytes can claim four billion nulls, which would exhaust whoever expands them.
pub const ZERO_WIDTH_ELEMENTS_MAX: u32 = 65_536;

pub const DESCRIBED: u8 = 0x00;
pub const NULL: u8 = 0x40;
pub const TRUE: u8 = 0x41;
pub const FALSE: u8 = 0x42;
pub const UINT0: u8 = 0x43;
pub const ULONG0: u8 = 0x44;
pub const LIST0: u8 = 0x45;
pub const UBYTE: u8 = 0x50;
pub const BYTE: u8 = 0x51;
pub const SMALL_UINT: u8 = 0x52;
pub const SMALL_ULONG: u8 = 0x53;
pub const SMALL_INT: u8 = 0x54;
pub const SMALL_LONG: u8 = 0x55;
pub const BOOLEAN: u8 = 0x56;
pub const USHORT: u8 = 0x60;
pub const SHORT: u8 = 0x61;
pub const UINT: u8 = 0x70;
pub const INT: u8 = 0x71;
pub const FLOAT: u8 = 0x72;
pub const CHAR: u8 = 0x73;
pub const DECIMAL32: u8 = 0x74;
pub const ULONG: u8 = 0x80;
pub const LONG: u8 = 0x81;
pub const DOUBLE: u8 = 0x82;
pub const TIMESTAMP: u8 = 0x83;
pub const DECIMAL64: u8 = 0x84;
pub const DECIMAL128: u8 = 0x94;
pub const UUID: u8 = 0x98;
pub const BINARY8: u8 = 0xa0;
pub const STRING8: u8 = 0xa1;
pub const SYMBOL8: u8 = 0xa3;
pub const BINARY32: u8 = 0xb0;
pub const STRING32: u8 = 0xb1;
pub const SYMBOL32: u8 = 0xb3;
pub const LIST8: u8 = 0xc0;
pub const MAP8: u8 = 0xc1;
pub const LIST32: u8 = 0xd0;
pub const MAP32: u8 = 0xd1;
pub const ARRAY8: u8 = 0xe0;
pub const ARRAY32: u8 = 0xf0;

/// Turns the code of a form with one-byte sizes into that of the form with four-byte sizes.
pub const WIDE: u8 = 0x10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// This many bytes.
    Fixed(usize),
    /// A size of this many bytes, then as many as it says.
    Sized(usize),
}

#[inline]
pub fn layout(code: u8) -> Result<Layout, Fault> {
    Ok(match code {
        NULL..=LIST0 => Layout::Fixed(0),
        UBYTE..=BOOLEAN => Layout::Fixed(1),
        USHORT | SHORT => Layout::Fixed(2),
        UINT..=DECIMAL32 => Layout::Fixed(4),
        ULONG..=DECIMAL64 => Layout::Fixed(8),
        DECIMAL128 | UUID => Layout::Fixed(16),
        BINARY8 | STRING8 | SYMBOL8 | LIST8 | MAP8 | ARRAY8 => Layout::Sized(1),
        BINARY32 | STRING32 | SYMBOL32 | LIST32 | MAP32 | ARRAY32 => Layout::Sized(4),
        _ => return Err(Fault::UnknownFormat(code)),
    })
}

/// The width of the size and count that follow a [`Layout::Sized`] code.
#[inline]
pub fn size_width(code: u8) -> usize {
    if code & WIDE == 0 { 1 } else { 4 }
}
