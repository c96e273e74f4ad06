//! From values to bytes, always in the shortest form.

use alloc::vec::Vec;

use crate::format::*;
use crate::{Array, List, Map, Symbol, Symbols, Timestamp, Value};

pub trait Encode {
    /// Appends one value. Panics if that is 4 GiB or longer, which AMQP cannot express.
    fn encode(&self, out: &mut Vec<u8>);

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}

/// A list or map that is being written. Its items are appended between start and end.
#[must_use]
pub struct Compound {
    start: usize,
}

impl Compound {
    const SHORT_HEAD_BYTES: usize = 3;

    #[inline]
    pub fn list(out: &mut Vec<u8>) -> Self {
        Self::start(out, LIST8)
    }

    pub fn map(out: &mut Vec<u8>) -> Self {
        Self::start(out, MAP8)
    }

    /// The constructor comes first, then the elements without theirs.
    pub fn array(out: &mut Vec<u8>) -> Self {
        Self::start(out, ARRAY8)
    }

    #[inline]
    fn start(out: &mut Vec<u8>, code: u8) -> Self {
        let start = out.len();
        out.extend_from_slice(&[code, 0, 0]);
        Self { start }
    }

    /// For a map, `count` is that of keys and values together.
    #[inline]
    pub fn end(self, out: &mut Vec<u8>, count: u32) {
        let start = self.start;
        let item_bytes = out.len() - start - Self::SHORT_HEAD_BYTES;
        if count == 0 && out[start] == LIST8 {
            out.truncate(start);
            out.push(LIST0);
        } else if let (Ok(size), Ok(count)) = (u8::try_from(item_bytes + 1), u8::try_from(count)) {
            out[start + 1] = size;
            out[start + 2] = count;
        } else {
            out[start] |= WIDE;
            let head = wide_size(item_bytes + 4).into_iter().chain(count.to_be_bytes());
            out.splice(start + 1..start + Self::SHORT_HEAD_BYTES, head);
        }
    }
}

/// The fields of a composite. Nulls at the end are left out.
pub(crate) struct Fields {
    list: Compound,
    written: u32,
    kept: u32,
    kept_end: usize,
}

impl Fields {
    #[inline]
    pub(crate) fn start(out: &mut Vec<u8>, descriptor: u8) -> Self {
        describe(out, descriptor);
        Self { list: Compound::list(out), written: 0, kept: 0, kept_end: out.len() }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, out: &mut Vec<u8>, field: &impl Encode, is_default: bool) {
        let start = out.len();
        if is_default {
            out.push(NULL)
        } else {
            field.encode(out)
        };
        self.written += 1;
        if out[start] != NULL {
            (self.kept, self.kept_end) = (self.written, out.len());
        }
    }

    #[inline]
    pub(crate) fn end(self, out: &mut Vec<u8>) {
        out.truncate(self.kept_end);
        self.list.end(out, self.kept);
    }
}

#[inline]
pub(crate) fn describe(out: &mut Vec<u8>, descriptor: u8) {
    out.extend_from_slice(&[DESCRIBED, SMALL_ULONG, descriptor]);
}

fn wide_size(size: usize) -> [u8; 4] {
    u32::try_from(size).expect("an AMQP value is shorter than 4 GiB").to_be_bytes()
}

#[inline]
fn fixed<const N: usize>(out: &mut Vec<u8>, code: u8, bytes: [u8; N]) {
    out.push(code);
    out.extend_from_slice(&bytes);
}

#[inline]
fn sized(out: &mut Vec<u8>, short_code: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(size) => fixed(out, short_code, [size]),
        Err(_) => fixed(out, short_code | WIDE, wide_size(bytes.len())),
    }
    out.extend_from_slice(bytes);
}

fn items(out: &mut Vec<u8>, code: u8, constructor: &[u8], items: &List<'_>) {
    let compound = Compound::start(out, code);
    out.extend_from_slice(constructor);
    out.extend_from_slice(items.reader.rest());
    compound.end(out, items.count);
}

macro_rules! encode {
    ($($type:ty => |$value:pat_param, $out:ident| $body:expr;)*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self, $out: &mut Vec<u8>) {
                let $value = *self;
                $body
            }
        }
    )*};
}

encode! {
    bool => |value, out| out.push(if value { TRUE } else { FALSE });
    u8 => |value, out| fixed(out, UBYTE, [value]);
    u16 => |value, out| fixed(out, USHORT, value.to_be_bytes());
    u32 => |value, out| match u8::try_from(value) {
        Ok(0) => out.push(UINT0),
        Ok(small) => fixed(out, SMALL_UINT, [small]),
        Err(_) => fixed(out, UINT, value.to_be_bytes()),
    };
    u64 => |value, out| match u8::try_from(value) {
        Ok(0) => out.push(ULONG0),
        Ok(small) => fixed(out, SMALL_ULONG, [small]),
        Err(_) => fixed(out, ULONG, value.to_be_bytes()),
    };
    i32 => |value, out| match i8::try_from(value) {
        Ok(small) => fixed(out, SMALL_INT, small.to_be_bytes()),
        Err(_) => fixed(out, INT, value.to_be_bytes()),
    };
    i64 => |value, out| match i8::try_from(value) {
        Ok(small) => fixed(out, SMALL_LONG, small.to_be_bytes()),
        Err(_) => fixed(out, LONG, value.to_be_bytes()),
    };
    Timestamp => |Timestamp(ms), out| fixed(out, TIMESTAMP, ms.to_be_bytes());
    &[u8] => |bytes, out| sized(out, BINARY8, bytes);
    &str => |text, out| sized(out, STRING8, text.as_bytes());
    Symbol<'_> => |Symbol(text), out| sized(out, SYMBOL8, text.as_bytes());
    List<'_> => |list, out| items(out, LIST8, &[], &list);
    Map<'_> => |Map(list), out| items(out, MAP8, &[], &list);
    Array<'_> => |array, out| items(out, ARRAY8, array.constructor, &array.elements);
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => out.push(NULL),
        }
    }
}

/// A map.
impl<K: Encode, V: Encode> Encode for [(K, V)] {
    fn encode(&self, out: &mut Vec<u8>) {
        let (map, mut count) = (Compound::map(out), 0);
        for (key, value) in self {
            key.encode(out);
            value.encode(out);
            count += 2;
        }
        map.end(out, count);
    }
}

impl Encode for Symbols<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let Some(longest) = Iterator::max(Iterator::map(*self, str::len)) else {
            return out.push(NULL);
        };
        let code = if longest <= u8::MAX.into() { SYMBOL8 } else { SYMBOL32 };
        let (array, mut count) = (Compound::array(out), 0);
        out.push(code);
        for symbol in *self {
            out.extend_from_slice(&wide_size(symbol.len())[4 - size_width(code)..]);
            out.extend_from_slice(symbol.as_bytes());
            count += 1;
        }
        array.end(out, count);
    }
}

impl Encode for Value<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Null => out.push(NULL),
            Self::Boolean(value) => value.encode(out),
            Self::Ubyte(value) => value.encode(out),
            Self::Ushort(value) => value.encode(out),
            Self::Uint(value) => value.encode(out),
            Self::Ulong(value) => value.encode(out),
            Self::Byte(value) => fixed(out, BYTE, value.to_be_bytes()),
            Self::Short(value) => fixed(out, SHORT, value.to_be_bytes()),
            Self::Int(value) => value.encode(out),
            Self::Long(value) => value.encode(out),
            Self::Float(value) => fixed(out, FLOAT, value.to_be_bytes()),
            Self::Double(value) => fixed(out, DOUBLE, value.to_be_bytes()),
            Self::Decimal32(bytes) => fixed(out, DECIMAL32, bytes),
            Self::Decimal64(bytes) => fixed(out, DECIMAL64, bytes),
            Self::Decimal128(bytes) => fixed(out, DECIMAL128, bytes),
            Self::Char(value) => fixed(out, CHAR, value.to_be_bytes()),
            Self::Timestamp(ms) => Timestamp(ms).encode(out),
            Self::Uuid(bytes) => fixed(out, UUID, bytes),
            Self::Binary(bytes) => bytes.encode(out),
            Self::String(text) => text.encode(out),
            Self::Symbol(text) => Symbol(text).encode(out),
            Self::List(list) => list.encode(out),
            Self::Map(map) => map.encode(out),
            Self::Array(array) => array.encode(out),
            Self::Described(described) => {
                out.push(DESCRIBED);
                out.extend_from_slice(described.constructor);
                out.extend_from_slice(described.body);
            }
        }
    }
}
