//! Definitions as memory and packed QCCRs keep them.
//!
//! A queue has some fifty attributes, and nearly all are the same as other queues'. So it shares a
//! template with those, and keeps only where it differs.

use alloc::borrow::Cow;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;

use super::definition::{self, AttributeId, DEFINITION_BYTES_MAX, Definition, Kind, Value};
use super::{Flaw, ensure};

/// A queue that differs in more from every template becomes one itself.
const DIFFERENCES_MAX: usize = 12;
const TEMPLATES_MAX: usize = 8;

/// `None` where only the template has the attribute.
type Difference = (AttributeId, Option<Value>);

/// A clone allocates nothing.
#[derive(Clone)]
pub struct SharedDefinition {
    pub kind: Kind,
    pub name: Rc<str>,
    template: Rc<Definition>,
    differences: Rc<[Difference]>,
}

impl SharedDefinition {
    pub fn value(&self, id: AttributeId) -> Option<&Value> {
        match self.differences.iter().find(|(other, _)| *other == id) {
            Some((_, value)) => value.as_ref(),
            None => self.template.attributes.get(&id),
        }
    }

    pub fn number(&self, id: AttributeId) -> Option<i64> {
        self.value(id)?.number()
    }

    /// `None` for a blank text too.
    pub fn text(&self, id: AttributeId) -> Option<&str> {
        self.value(id)?.text()
    }

    /// It is a copy only for a local queue.
    pub fn whole(&self) -> Cow<'_, Definition> {
        if self.differences.is_empty() && self.template.name == *self.name {
            return Cow::Borrowed(&self.template);
        }
        let attributes = self.template.attributes.clone();
        let mut whole = Definition { attributes, ..Definition::new(self.kind, &self.name) };
        for (id, value) in &*self.differences {
            match value {
                Some(value) => whole.attributes.insert(*id, value.clone()),
                None => whole.attributes.remove(id),
            };
        }
        Cow::Owned(whole)
    }

    pub fn to_definition(&self) -> Definition {
        self.whole().into_owned()
    }

    pub(super) fn template(&self) -> &Rc<Definition> {
        &self.template
    }

    /// How much [`Self::encode_own`] adds.
    pub(super) fn own_bytes(&self) -> usize {
        let values = self.differences.iter().map(|(_, value)| value.as_ref());
        definition::text_bytes(&self.name) + values.map(definition::attribute_bytes).sum::<usize>()
    }

    /// The name, and then the differences.
    pub(super) fn encode_own(&self, bytes: &mut Vec<u8>) -> Option<()> {
        definition::push_text(bytes, &self.name)?;
        let mut differences = self.differences.iter();
        differences
            .try_for_each(|(id, value)| definition::push_attribute(bytes, *id, value.as_ref()))
    }

    pub(super) fn decode_own(
        template: Rc<Definition>,
        template_bytes: usize,
        mut bytes: &[u8],
    ) -> Result<Self, Flaw> {
        let surely_fits = template_bytes + bytes.len() <= DEFINITION_BYTES_MAX;
        let (name, mut differences) = (definition::take_text(&mut bytes)?.into(), Vec::new());
        while !bytes.is_empty() {
            differences.push(definition::take_attribute(&mut bytes)?);
        }
        let shared = Self { kind: template.kind, name, template, differences: differences.into() };
        let fits = surely_fits || shared.whole().encoded_bytes() <= DEFINITION_BYTES_MAX;
        ensure(fits, definition::TOO_LONG).map(|()| shared)
    }
}

/// Those that new queues are compared with, the newest first.
#[derive(Default)]
pub struct Templates(VecDeque<Rc<Definition>>);

impl Templates {
    pub fn share(&mut self, definition: Definition) -> SharedDefinition {
        let (kind, name) = (definition.kind, definition.name.as_str().into());
        let alike = self.0.iter().filter(|template| template.kind == kind);
        let near = alike.filter_map(|it| Some((it.clone(), differences(it, &definition)?)));
        let nearest = near.min_by_key(|(_, differences)| differences.len());
        let (template, differences) = nearest.unwrap_or_else(|| {
            let template = Rc::new(definition);
            if kind == Kind::LocalQueue {
                self.0.truncate(TEMPLATES_MAX - 1);
                self.0.push_front(template.clone());
            }
            (template, Vec::new())
        });
        SharedDefinition { kind, name, template, differences: differences.into() }
    }
}

/// `None` if there are too many.
fn differences(template: &Definition, own: &Definition) -> Option<Vec<Difference>> {
    let (theirs, ours) = (&template.attributes, &own.attributes);
    let changed = ours.iter().filter(|(id, value)| theirs.get(id) != Some(value));
    let changed = changed.map(|(id, value)| (*id, Some(value.clone())));
    let dropped = theirs.keys().filter(|id| !ours.contains_key(id)).map(|id| (*id, None));
    let found: Vec<_> = changed.chain(dropped).take(DIFFERENCES_MAX + 1).collect();
    (found.len() <= DIFFERENCES_MAX).then_some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_that_differ_little_share_a_template_and_each_comes_back_as_it_was() {
        let queue = |name, ids: core::ops::Range<u16>, salt: i64| {
            let add = |it: Definition, id| it.with(AttributeId(id), Value::Number(salt));
            ids.fold(Definition::new(Kind::LocalQueue, name), add)
        };
        let definitions = [
            queue("A", 0..50, 1),
            queue("B", 0..50, 2),
            queue("C", 0..50, 1),
            queue("D", 2..52, 1).with(AttributeId(9), Value::Text("own".into())),
        ];
        let mut templates = Templates::default();
        let shared = definitions.clone().map(|it| templates.share(it));
        assert_eq!(shared.each_ref().map(|it| &*it.template.name), ["A", "B", "A", "A"]);
        assert_eq!(shared.each_ref().map(SharedDefinition::to_definition), definitions);
        let numbers = [1, 2, 9, 51].map(|id| shared[3].number(AttributeId(id)));
        assert_eq!(numbers, [None, Some(1), None, Some(1)]);
        assert_eq!(shared[3].text(AttributeId(9)), Some("own"));
    }
}
