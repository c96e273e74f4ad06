//! Declares the standard's composite types the way its own tables do.

/// A described list. A field with `= default` takes that value when null, and is written as null
/// when it has it, unless `=> always` follows. Any other field is mandatory, unless its type can be absent.
macro_rules! composite {
    ($(
        $(#[$meta:meta])*
        $name:ident $(<$life:lifetime>)? = $code:literal $label:literal {
            $($(#[$field_meta:meta])* $field:ident: $type:ty $(= $default:expr $(=> $always:ident)?)?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $name $(<$life>)? {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $(<$life>)? Default for $name $(<$life>)? {
            #[inline]
            fn default() -> Self {
                Self { $($field: composite!(@either $($default,)? Default::default()),)* }
            }
        }

        impl $(<$life>)? $name $(<$life>)? {
            pub(crate) const DESCRIPTOR: (u8, &'static str) =
                ($code, concat!("amqp:", $label, ":list"));

            #[inline]
            pub(crate) fn decode_fields(
                reader: &mut $crate::Reader<$($life)?>,
            ) -> Result<Self, $crate::DecodeError> {
                #[allow(unused_mut, unused_variables, reason = "some composites have no fields")]
                let mut list: $crate::List = reader.read().map_err(|error| error.within($label))?;
                Ok(Self {$(
                    $field: match list.field() {
                        Ok(Some(value)) => Ok(value),
                        Ok(None) => composite!(@either $(Ok($default),)? $crate::Decode::absent()),
                        Err(error) => Err(error),
                    }
                    .map_err(|error| error.within(concat!($label, ".", stringify!($field))))?,
                )*})
            }
        }

        impl<'a> $crate::Decode<'a> for $name $(<$life>)? {
            fn decode(reader: &mut $crate::Reader<'a>) -> Result<Self, $crate::DecodeError> {
                if !reader.descriptor()?.is(Self::DESCRIPTOR) {
                    return Err($crate::Fault::UnknownDescriptor.into());
                }
                Self::decode_fields(reader)
            }
        }

        impl $(<$life>)? $crate::Encode for $name $(<$life>)? {
            #[inline]
            fn encode(&self, out: &mut alloc::vec::Vec<u8>) {
                #[allow(unused_mut, reason = "some composites have no fields")]
                let mut fields = $crate::encode::Fields::start(out, $code);
                $(
                    let is_default = composite!(@either
                        $($(composite!(@$always),)? self.$field.eq(&$default),)? false
                    );
                    fields.add(out, &self.$field, is_default);
                )*
                fields.end(out);
            }
        }
    )*};
    (@either $first:expr $(, $others:expr)*) => { $first };
    (@always) => { false };
}

/// One of several composites, told apart by their descriptors.
macro_rules! choice {
    ($($(#[$meta:meta])* $name:ident { $($variant:ident($type:ty),)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "a box would allocate")]
        pub enum $name<'a> {
            $($variant($type),)*
        }

        impl<'a> $crate::Decode<'a> for $name<'a> {
            #[inline]
            fn decode(reader: &mut $crate::Reader<'a>) -> Result<Self, $crate::DecodeError> {
                let descriptor = reader.descriptor()?;
                $(if descriptor.is(<$type>::DESCRIPTOR) {
                    return <$type>::decode_fields(reader).map(Self::$variant);
                })*
                Err($crate::Fault::UnknownDescriptor.into())
            }
        }

        impl $crate::Encode for $name<'_> {
            #[inline]
            fn encode(&self, out: &mut alloc::vec::Vec<u8>) {
                match self {
                    $(Self::$variant(value) => value.encode(out),)*
                }
            }
        }
    )*};
}

/// A primitive type that is restricted to a few named values.
macro_rules! restricted {
    ($($name:ident($type:ty) { $($(#[$meta:meta])* $variant:ident = $value:literal,)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$meta])* $variant,)*
        }

        impl $crate::Decode<'_> for $name {
            #[inline]
            fn decode(reader: &mut $crate::Reader<'_>) -> Result<Self, $crate::DecodeError> {
                let found: $type = reader.read()?;
                let named = [$(($value, Self::$variant),)*].into_iter().find(|pair| pair.0 == found);
                Ok(named.ok_or($crate::Fault::OutOfRange)?.1)
            }
        }

        impl $crate::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut alloc::vec::Vec<u8>) {
                let value: $type = match self {
                    $(Self::$variant => $value,)*
                };
                value.encode(out);
            }
        }
    )*};
}
