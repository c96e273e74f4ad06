//! What a sender channel must know of a message that it passes on, and the changes that some
//! brokers need in its bare part.

use alloc::vec::Vec;
use core::ops::Range;

use crate::encode::describe;
use crate::message::SectionKind;
use crate::{Compound, DecodeError, Encode, Map, Properties, Reader, Value};

/// The sections before the body, as far as the bytes at hand show them.
#[derive(Clone, Debug, Default)]
pub struct Outline<'a> {
    start: &'a [u8],
    pub annotations: Map<'a>,
    pub properties: Properties<'a>,
    pub application_properties: Map<'a>,
    /// Where those two are, or would go.
    properties_at: Range<usize>,
    application_properties_at: Range<usize>,
    /// `None` if it takes more of the message to tell. Then sections may be missing above.
    pub has_body: Option<bool>,
}

impl<'a> Outline<'a> {
    pub fn of(start: &'a [u8], is_whole: bool) -> Self {
        let mut outline = Self { start, ..Self::default() };
        outline.has_body = outline.read(is_whole).ok();
        outline
    }

    fn read(&mut self, is_whole: bool) -> Result<bool, DecodeError> {
        let mut reader = Reader::new(self.start);
        while !(is_whole && reader.rest().is_empty()) {
            let kind = SectionKind::named_by(reader.descriptor()?)?;
            match kind {
                SectionKind::Header | SectionKind::DeliveryAnnotations => reader.skip()?,
                SectionKind::MessageAnnotations => {
                    self.annotations = reader.read::<Option<_>>()?.unwrap_or_default();
                }
                SectionKind::Properties => self.properties = Properties::tolerating(reader.read()?),
                SectionKind::ApplicationProperties => {
                    self.application_properties = reader.read::<Option<_>>()?.unwrap_or_default();
                }
                _ => return Ok(kind.is_body()),
            }
            let end = self.start.len() - reader.rest().len();
            let places = [
                (SectionKind::Properties, &mut self.properties_at),
                (SectionKind::ApplicationProperties, &mut self.application_properties_at),
            ];
            for (own_kind, place) in places.into_iter().filter(|(own_kind, _)| kind <= *own_kind) {
                *place = if kind == own_kind { place.start..end } else { end..end };
            }
        }
        Ok(false)
    }

    pub fn application_entries(&self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> + use<'a> {
        self.application_properties.map_while(Result::ok)
    }

    /// The bytes, with this application property in place of any of its name.
    pub fn with_application_property(&self, name: &str, value: &str) -> Vec<u8> {
        let added = (Value::String(name), Value::String(value));
        let kept = self.application_entries().filter(|(key, _)| *key != added.0);
        self.replaced(&self.application_properties_at, |out| {
            describe(out, SectionKind::ApplicationProperties.code());
            let (map, mut count) = (Compound::map(out), 0);
            for (key, value) in kept.chain([added]) {
                key.encode(out);
                value.encode(out);
                count += 2;
            }
            map.end(out, count);
        })
    }

    pub fn without_user_id(&self) -> Vec<u8> {
        let properties = Properties { user_id: None, ..self.properties };
        self.replaced(&self.properties_at, |out| properties.encode(out))
    }

    fn replaced(&self, place: &Range<usize>, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = self.start[..place.start].to_vec();
        write(&mut out);
        out.extend_from_slice(&self.start[place.end..]);
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Header, Section};

    fn application_properties(entries: &[(&str, Value<'_>)]) -> Vec<u8> {
        Section::ApplicationProperties(Reader::new(&entries.to_bytes()).read().unwrap()).to_bytes()
    }

    #[test]
    fn a_property_is_added_in_its_place_whichever_sections_there_are() {
        let (own, added) = (("own", Value::Uint(1)), ("id", Value::String("new")));
        let properties = Properties { subject: Some("s"), ..Properties::default() }.to_bytes();
        let (header, body) = (Header::default().to_bytes(), Section::Data(b"body").to_bytes());
        for front in [&[][..], &header, &properties, &[&header[..], &properties].concat()] {
            for (before, after) in [
                (Vec::new(), application_properties(&[added])),
                (application_properties(&[own]), application_properties(&[own, added])),
                (application_properties(&[("id", Value::Null)]), application_properties(&[added])),
            ] {
                for body in [&body[..], &[]] {
                    let message = [front, &before, body].concat();
                    let outline = Outline::of(&message, true);
                    assert_eq!(outline.has_body, Some(!body.is_empty()));
                    let changed = outline.with_application_property("id", "new");
                    assert_eq!(changed, [front, &after, body].concat());
                }
            }
        }
    }

    #[test]
    fn what_a_part_shows_is_known_before_the_body_is() {
        let kept = Properties { reply_to: Some("R"), ..Properties::default() };
        let (properties, rest) =
            (Properties { user_id: Some(b"u"), ..kept }, application_properties(&[]));
        let message = [&properties.to_bytes()[..], &rest].concat();
        let outline = Outline::of(&message, false);
        assert_eq!((outline.has_body, outline.properties), (None, properties));
        assert_eq!(outline.without_user_id(), [kept.to_bytes(), rest].concat());
    }
}
