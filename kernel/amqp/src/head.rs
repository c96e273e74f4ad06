//! What a message says about itself before its body.

use crate::message::SectionKind;
use crate::{DecodeError, Fault, Header, Map, Properties, Reader, Value};

/// More than a [`crate::Front`], which every put pays for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head<'a> {
    pub header: Header,
    pub properties: Properties<'a>,
    pub application_properties: Map<'a>,
    /// Where their map starts in the message, if they were not asked for and there are any.
    pub application_properties_at: Option<usize>,
}

impl<'a> Head<'a> {
    /// Reads the `start` of a message. `None` if it takes more than that to tell.
    pub fn of(
        start: &'a [u8],
        is_whole: bool,
        with_application_properties: bool,
    ) -> Result<Option<Self>, DecodeError> {
        match Self::read(Reader::new(start), is_whole, with_application_properties) {
            Err(error) if error.fault == Fault::Truncated && !is_whole => Ok(None),
            other => other.map(Some),
        }
    }

    fn read(
        mut reader: Reader<'a>,
        is_whole: bool,
        with_application_properties: bool,
    ) -> Result<Self, DecodeError> {
        let (mut head, start_bytes) = (Self::default(), reader.rest().len());
        while !(is_whole && reader.rest().is_empty()) {
            match SectionKind::named_by(reader.descriptor()?)? {
                SectionKind::Header => head.header = Header::decode_fields(&mut reader)?,
                SectionKind::DeliveryAnnotations | SectionKind::MessageAnnotations => {
                    reader.skip()?;
                }
                SectionKind::Properties => head.properties = Properties::tolerating(reader.read()?),
                SectionKind::ApplicationProperties if with_application_properties => {
                    head.application_properties = reader.read::<Option<_>>()?.unwrap_or_default();
                    break;
                }
                SectionKind::ApplicationProperties => {
                    head.application_properties_at = Some(start_bytes - reader.rest().len());
                    break;
                }
                _ => break,
            }
        }
        Ok(head)
    }

    pub fn application_property(&self, name: &str) -> Option<Value<'a>> {
        let mut properties = self.application_properties.map_while(Result::ok);
        properties.find(|(key, _)| *key == Value::String(name)).map(|(_, value)| value)
    }
}
