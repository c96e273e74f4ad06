//! The application properties, which follow a message's [`Front`].

use alloc::vec::Vec;
use core::ops::Range;

use crate::encode::describe;
use crate::message::SectionKind;
use crate::{DecodeError, Encode, Front, Map, Reader, Value};

/// Empty if the message has none.
#[derive(Clone, Debug)]
pub struct ApplicationProperties<'a> {
    map: Map<'a>,
    /// Where the section is, or would go.
    at: Range<usize>,
    pub precede_body: bool,
}

impl<'a> ApplicationProperties<'a> {
    /// Reads on in `start`, from which `front` was read. `None` if it takes more than that.
    pub fn of(
        front: &Front<'_>,
        start: &'a [u8],
        is_whole: bool,
    ) -> Result<Option<Self>, DecodeError> {
        let read = || {
            let (mut reader, mut map) = (Reader::new(&start[front.end()..]), Map::default());
            if let Some(map_at) = Self::map_at(front, start) {
                reader = Reader::new(&start[map_at..]);
                map = reader.read::<Option<_>>()?.unwrap_or_default();
            }
            let at = front.end()..start.len() - reader.rest().len();
            let precede_body = !(is_whole && reader.rest().is_empty())
                && SectionKind::named_by(reader.descriptor()?)?.is_body();
            Ok(Self { map, at, precede_body })
        };
        crate::front::unless_cut(read(), is_whole)
    }

    /// Where their map starts, if the descriptor after `front` is theirs.
    pub fn map_at(front: &Front<'_>, start: &[u8]) -> Option<usize> {
        let mut reader = Reader::new(&start[front.end()..]);
        let kind = SectionKind::named_by(reader.descriptor().ok()?).ok()?;
        (kind == SectionKind::ApplicationProperties).then(|| start.len() - reader.rest().len())
    }

    pub fn entries(&self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> + use<'a> {
        self.map.map_while(Result::ok)
    }

    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.entries().find(|(key, _)| *key == Value::String(name)).map(|(_, value)| value)
    }

    /// Copies `start`, from which this was read, with this property in place of any of its name.
    pub fn with(&self, start: &[u8], name: &str, value: &str) -> Vec<u8> {
        let (name, mut out) = (Value::String(name), start[..self.at.start].to_vec());
        let kept = self.entries().filter(|(key, _)| *key != name);
        describe(&mut out, SectionKind::ApplicationProperties.code());
        kept.chain([(name, Value::String(value))]).collect::<Vec<_>>().encode(&mut out);
        out.extend_from_slice(&start[self.at.end..]);
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Edit, Header, Properties, Section};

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
                    let read = Front::of(&message, true).unwrap().unwrap();
                    let read = ApplicationProperties::of(&read, &message, true).unwrap().unwrap();
                    assert_eq!(read.precede_body, !body.is_empty());
                    assert_eq!(read.with(&message, "id", "new"), [front, &after, body].concat());
                }
            }
        }
    }

    #[test]
    fn a_front_is_known_and_can_be_changed_before_the_body_is_reached() {
        let kept = Properties { reply_to: Some("R"), ..Properties::default() };
        let (properties, rest) =
            (Properties { user_id: Some(b"u"), ..kept }, application_properties(&[]));
        let message = [&properties.to_bytes()[..], &rest].concat();
        let front = Front::of(&message, false).unwrap().unwrap();
        assert_eq!(front.properties(), properties);
        assert!(ApplicationProperties::of(&front, &message, false).unwrap().is_none());
        let edit = Edit { drops_user_id: true, ..Edit::default() };
        assert_eq!(front.edited(&message, edit, |_| false, []), [kept.to_bytes(), rest].concat());
    }
}
