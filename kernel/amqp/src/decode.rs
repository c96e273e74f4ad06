//! From bytes to values.

use crate::format::*;
use crate::{Array, DecodeError, Described, Fault, List, Map, Symbol, Symbols, Timestamp, Value};

pub trait Decode<'a>: Sized {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;

    /// What a field of this type means when it is null or left out.
    fn absent() -> Result<Self, DecodeError> {
        Err(Fault::Missing.into())
    }
}

/// Bytes that have not been decoded yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn read<T: Decode<'a>>(&mut self) -> Result<T, DecodeError> {
        T::decode(self)
    }

    pub fn value(&mut self) -> Result<Value<'a>, Fault> {
        let constructor = self.constructor()?;
        self.value_after(constructor)
    }

    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..count).ok_or(Fault::Truncated)
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8, Fault> {
        self.0.split_off_first().copied().ok_or(Fault::Truncated)
    }

    #[inline]
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Fault::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    /// A size or count, in the width that goes with `code`.
    #[inline]
    pub(crate) fn size(&mut self, code: u8) -> Result<u32, Fault> {
        match size_width(code) {
            1 => self.byte().map(u32::from),
            _ => self.bytes().map(u32::from_be_bytes),
        }
    }

    #[inline]
    fn sized(&mut self, code: u8) -> Result<&'a [u8], Fault> {
        let size = self.size(code)?;
        self.take(size as usize)
    }

    fn text(&mut self, code: u8) -> Result<&'a str, Fault> {
        str::from_utf8(self.sized(code)?).map_err(|_| Fault::InvalidUtf8)
    }

    #[inline]
    fn compound(&mut self, code: u8) -> Result<List<'a>, Fault> {
        let mut reader = Self(self.sized(code)?);
        Ok(List { count: reader.size(code)?, reader })
    }

    fn body(&mut self, code: u8) -> Result<&'a [u8], Fault> {
        let size = match layout(code)? {
            Layout::Fixed(width) => width,
            Layout::Sized(width) => width.saturating_add(Self(self.0).size(code)? as usize),
        };
        self.take(size)
    }

    /// Passes over one value. A descriptor may itself be described; counting avoids recursion.
    pub(crate) fn skip(&mut self) -> Result<(), Fault> {
        let mut values_left = 1_usize;
        while values_left > 0 {
            match self.byte()? {
                DESCRIBED => values_left += 1,
                code => values_left -= self.body(code).map(|_| 1)?,
            }
        }
        Ok(())
    }

    /// Any descriptors, and the format code that ends them.
    pub(crate) fn constructor(&mut self) -> Result<&'a [u8], Fault> {
        let start = self.0;
        while self.byte()? == DESCRIBED {
            self.skip()?;
        }
        Ok(&start[..start.len() - self.0.len()])
    }

    pub(crate) fn value_after(&mut self, constructor: &'a [u8]) -> Result<Value<'a>, Fault> {
        match constructor {
            [code] => self.primitive(*code),
            [_, constructor @ ..] => {
                let body = self.body(*constructor.last().ok_or(Fault::Truncated)?)?;
                Ok(Value::Described(Described { constructor, body }))
            }
            [] => Err(Fault::Truncated),
        }
    }

    #[inline(always)]
    fn primitive(&mut self, code: u8) -> Result<Value<'a>, Fault> {
        Ok(match code {
            NULL => Value::Null,
            TRUE | FALSE => Value::Boolean(code == TRUE),
            BOOLEAN => match self.byte()? {
                byte @ (0 | 1) => Value::Boolean(byte == 1),
                _ => return Err(Fault::OutOfRange),
            },
            UBYTE => Value::Ubyte(self.byte()?),
            USHORT => Value::Ushort(u16::from_be_bytes(self.bytes()?)),
            UINT0 => Value::Uint(0),
            SMALL_UINT => Value::Uint(self.byte()?.into()),
            UINT => Value::Uint(u32::from_be_bytes(self.bytes()?)),
            ULONG0 => Value::Ulong(0),
            SMALL_ULONG => Value::Ulong(self.byte()?.into()),
            ULONG => Value::Ulong(u64::from_be_bytes(self.bytes()?)),
            BYTE => Value::Byte(self.byte()?.cast_signed()),
            SHORT => Value::Short(i16::from_be_bytes(self.bytes()?)),
            SMALL_INT => Value::Int(self.byte()?.cast_signed().into()),
            INT => Value::Int(i32::from_be_bytes(self.bytes()?)),
            SMALL_LONG => Value::Long(self.byte()?.cast_signed().into()),
            LONG => Value::Long(i64::from_be_bytes(self.bytes()?)),
            FLOAT => Value::Float(f32::from_be_bytes(self.bytes()?)),
            DOUBLE => Value::Double(f64::from_be_bytes(self.bytes()?)),
            DECIMAL32 => Value::Decimal32(self.bytes()?),
            DECIMAL64 => Value::Decimal64(self.bytes()?),
            DECIMAL128 => Value::Decimal128(self.bytes()?),
            CHAR => Value::Char(u32::from_be_bytes(self.bytes()?)),
            TIMESTAMP => Value::Timestamp(i64::from_be_bytes(self.bytes()?)),
            UUID => Value::Uuid(self.bytes()?),
            BINARY8 | BINARY32 => Value::Binary(self.sized(code)?),
            STRING8 | STRING32 => Value::String(self.text(code)?),
            SYMBOL8 | SYMBOL32 => Value::Symbol(self.text(code)?),
            LIST0 => Value::List(List::default()),
            LIST8 | LIST32 => Value::List(self.compound(code)?),
            MAP8 | MAP32 => match self.compound(code)? {
                items if items.count.is_multiple_of(2) => Value::Map(Map(items)),
                _ => return Err(Fault::OddMap),
            },
            ARRAY8 | ARRAY32 => Value::Array(Array::new(self.compound(code)?)?),
            _ => return Err(Fault::UnknownFormat(code)),
        })
    }

    /// The start of a described type of the standard.
    #[inline]
    pub(crate) fn descriptor(&mut self) -> Result<Descriptor<'a>, Fault> {
        match self.byte()? {
            DESCRIBED => {}
            code => return Err(Fault::WrongType(code)),
        }
        match self.byte()? {
            SMALL_ULONG => Ok(Descriptor::Code(self.byte()?.into())),
            ULONG => Ok(Descriptor::Code(u64::from_be_bytes(self.bytes()?))),
            code @ (SYMBOL8 | SYMBOL32) => self.sized(code).map(Descriptor::Name),
            _ => Err(Fault::UnknownDescriptor),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Descriptor<'a> {
    Code(u64),
    Name(&'a [u8]),
}

impl Descriptor<'_> {
    #[inline]
    pub(crate) fn is(self, (code, name): (u8, &str)) -> bool {
        match self {
            Self::Code(found) => found == u64::from(code),
            Self::Name(found) => found == name.as_bytes(),
        }
    }
}

impl<'a> List<'a> {
    /// The next field of a composite, or `None` if it is null or the list has ended.
    #[inline(always)]
    pub(crate) fn field<T: Decode<'a>>(&mut self) -> Result<Option<T>, DecodeError> {
        let Some(count) = self.count.checked_sub(1) else { return Ok(None) };
        self.count = count;
        self.reader.read()
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    #[inline(always)]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        if let [NULL, rest @ ..] = reader.0 {
            reader.0 = rest;
            return Ok(None);
        }
        reader.read().map(Some)
    }

    fn absent() -> Result<Self, DecodeError> {
        Ok(None)
    }
}

impl<'a> Decode<'a> for Value<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(reader.value()?)
    }

    fn absent() -> Result<Self, DecodeError> {
        Ok(Self::Null)
    }
}

/// Naming the codes lets the compiler keep only those arms of [`Reader::primitive`].
macro_rules! decode_primitives {
    ($($type:ty: $codes:pat, $variant:ident => $wrap:expr;)*) => {$(
        impl<'a> Decode<'a> for $type {
            #[inline]
            fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                let code = reader.byte()?;
                if matches!(code, $codes) && let Value::$variant(value) = reader.primitive(code)? {
                    return Ok($wrap(value));
                }
                Err(Fault::WrongType(code).into())
            }
        }
    )*};
}

decode_primitives! {
    bool: TRUE | FALSE | BOOLEAN, Boolean => Self::from;
    u8: UBYTE, Ubyte => Self::from;
    u16: USHORT, Ushort => Self::from;
    u32: UINT0 | SMALL_UINT | UINT, Uint => Self::from;
    u64: ULONG0 | SMALL_ULONG | ULONG, Ulong => Self::from;
    Timestamp: TIMESTAMP, Timestamp => Timestamp;
    &'a [u8]: BINARY8 | BINARY32, Binary => Self::from;
    &'a str: STRING8 | STRING32, String => Self::from;
    Symbol<'a>: SYMBOL8 | SYMBOL32, Symbol => Symbol;
    List<'a>: LIST0 | LIST8 | LIST32, List => Self::from;
    Map<'a>: MAP8 | MAP32, Map => Self::from;
}

impl<'a> Decode<'a> for Symbols<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let wrong_type = Fault::WrongType(Reader(reader.0).byte()?);
        match reader.value()? {
            Value::Symbol(symbol) => Ok(Self::One(symbol)),
            Value::Array(array) => {
                for element in array {
                    if !matches!(element?, Value::Symbol(_)) {
                        return Err(wrong_type.into());
                    }
                }
                Ok(Self::Array(array))
            }
            _ => Err(wrong_type.into()),
        }
    }

    fn absent() -> Result<Self, DecodeError> {
        Ok(Self::default())
    }
}
