//! What an AMQP message holds that neither an MQMD nor its data does.

use highbar_client::amqp::mq::{DESCRIPTOR_PREFIX, JMS_TYPE_ANNOTATION};
use highbar_client::amqp::{Encode, Front, Map, Properties, Reader, Section, Symbol, Value};

/// The folders of the MQRFH2 that the message was put with, each ended by a NUL.
const FOLDERS: &str = "x-opt-mq-rfh2";
/// These annotations tell of one journey, and would be false of the next.
const JOURNEY_PREFIXES: [&str; 5] =
    ["x-opt-mq-", "x-opt-highbar-", "x-opt-delivery-", "x-opt-jms-dest", "x-opt-jms-reply-to"];

#[derive(Clone, Debug, PartialEq)]
pub struct Encoded(Vec<u8>);

impl Encoded {
    pub fn of(value: impl Encode) -> Self {
        Self(value.to_bytes())
    }

    pub fn value(&self) -> Value<'_> {
        Reader::new(&self.0).read().unwrap_or_default()
    }
}

impl Encode for Encoded {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
    }
}

/// The sections that hold the data, where its format does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Body {
    #[default]
    Usual,
    Binary,
    Null,
    Sequences,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    pub annotations: Vec<(Encoded, Encoded)>,
    pub subject: Option<String>,
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    pub group_id: Option<String>,
    pub group_sequence: Option<u32>,
    pub reply_to_group_id: Option<String>,
    pub properties: Vec<(String, Encoded)>,
    pub folders: Option<Vec<String>>,
    pub body: Body,
    pub footer: Option<Encoded>,
}

impl Extras {
    /// Takes its part of one section of a message.
    pub fn gather(&mut self, section: Section<'_>) {
        match section {
            Section::MessageAnnotations(annotations) => self.gather_annotations(annotations),
            Section::Properties(it) => {
                let symbol = |symbol: Option<Symbol<'_>>| symbol.map(|it| it.0.into());
                self.subject = it.subject.map(Into::into);
                self.content_type = symbol(it.content_type);
                self.content_encoding = symbol(it.content_encoding);
                self.group_id = it.group_id.map(Into::into);
                self.group_sequence = it.group_sequence;
                self.reply_to_group_id = it.reply_to_group_id.map(Into::into);
            }
            Section::ApplicationProperties(properties) => {
                for (key, value) in properties.map_while(Result::ok) {
                    if let Value::String(name) | Value::Symbol(name) = key
                        && !name.starts_with(DESCRIPTOR_PREFIX)
                    {
                        self.properties.push((name.into(), Encoded::of(value)));
                    }
                }
            }
            Section::Value(Value::Binary(_)) => self.body = Body::Binary,
            Section::Value(Value::Null) => self.body = Body::Null,
            Section::Sequence(_) => self.body = Body::Sequences,
            Section::Footer(_) => self.footer = Some(Encoded::of(section)),
            _ => {}
        }
    }

    fn gather_annotations(&mut self, annotations: Map<'_>) {
        for annotation in annotations.map_while(Result::ok) {
            match annotation {
                (Value::Symbol(FOLDERS), Value::Binary(bytes)) => {
                    let text = String::from_utf8_lossy(bytes);
                    self.folders = Some(text.split_terminator('\0').map(Into::into).collect());
                }
                (Value::Symbol(key), _)
                    if JOURNEY_PREFIXES.iter().any(|it| key.starts_with(it)) => {}
                (key, value) => self.annotations.push((Encoded::of(key), Encoded::of(value))),
            }
        }
    }

    /// For a message with other data: without what told the kind of the old body, or vouched for it.
    pub fn for_other_data(&self) -> Self {
        let mut extras = Self { body: Body::Usual, footer: None, ..self.clone() };
        extras.annotations.retain(|(key, _)| key.value() != Value::Symbol(JMS_TYPE_ANNOTATION));
        extras
    }

    /// Appends the section of annotations, if there are any.
    pub fn encode_annotations(&self, asks_for_defaults: bool, message: &mut Vec<u8>) {
        let mut annotations = self.annotations.clone();
        if asks_for_defaults {
            annotations.push((Encoded::of(Symbol(Front::QUEUE_DEFAULTS)), Encoded::of(true)));
        }
        annotations.extend(self.folders.as_ref().map(|folders| {
            let text: String = folders.iter().flat_map(|folder| [folder, "\0"]).collect();
            (Encoded::of(Symbol(FOLDERS)), Encoded::of(text.as_bytes()))
        }));
        if !annotations.is_empty()
            && let Ok(map) = Reader::new(&annotations.to_bytes()).read()
        {
            Section::MessageAnnotations(map).encode(message);
        }
    }

    /// Its fields of the properties section.
    pub fn fields(&self) -> Properties<'_> {
        Properties {
            subject: self.subject.as_deref(),
            content_type: self.content_type.as_deref().map(Symbol),
            content_encoding: self.content_encoding.as_deref().map(Symbol),
            group_id: self.group_id.as_deref(),
            group_sequence: self.group_sequence,
            reply_to_group_id: self.reply_to_group_id.as_deref(),
            ..Properties::default()
        }
    }

    /// What it takes in memory, near enough.
    pub fn heap_bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 96;
        let annotations = self.annotations.iter().map(|(key, value)| key.0.len() + value.0.len());
        let properties = self.properties.iter().map(|(name, value)| name.len() + value.0.len());
        let folders = self.folders.iter().flatten().map(String::len);
        let footer = self.footer.iter().map(|footer| footer.0.len());
        let entries = annotations.chain(properties).chain(folders).chain(footer);
        let entry_bytes: usize = entries.map(|bytes| bytes + ENTRY_BYTES).sum();
        size_of::<Self>() + self.fields().to_bytes().len() + entry_bytes
    }
}
