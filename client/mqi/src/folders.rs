//! Between the folders of an MQRFH2, which are XML, and a message's properties.

use highbar_client::amqp::Value;
use highbar_client::amqp::id::{Id, from_hex};
use highbar_client::amqp::mq::DESCRIPTOR_PREFIX;
use roxmltree::{Document, Node};

use crate::constants::*;
use crate::extras::{Encoded, Extras};
use crate::failure::{Failure, Result, failed};
use crate::field::{self, padded};
use crate::structures::MQMD;
use crate::{ids, names};

/// A folder uses this prefix without declaring it.
const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";
const NESTING_MAX: usize = 32;

fn malformed(cause: impl std::fmt::Display) -> Failure {
    failed(MQRC_RFH_FORMAT_ERROR, format_args!("in a folder of the MQRFH2, {cause}"))
}

/// Adds to `extras` what the folders say, and the folders themselves. The JMS correlation ID and
/// reply queue go to `md`, unless it has its own.
pub fn read(folders: Vec<String>, md: &mut MQMD, extras: &mut Extras) -> Result {
    for folder in &folders {
        let wrapped = format!("<r xmlns:xsi='{XSI}'>{folder}</r>");
        let document = Document::parse(&wrapped).map_err(malformed)?;
        let is_leaf = |it: &Node<'_, '_>| it.is_element() && it.first_element_child().is_none();
        for leaf in document.root_element().descendants().skip(1).filter(is_leaf) {
            let mut path: Vec<_> = leaf.ancestors().filter(Node::is_element).collect();
            if path.len() > NESTING_MAX {
                return Err(malformed(format_args!("elements are nested {NESTING_MAX} deep")));
            }
            path.reverse();
            let names: Vec<_> = path[1..].iter().map(|node| node.tag_name().name()).collect();
            let has_properties = path[1].attribute("content") == Some("properties");
            let text = leaf.text().unwrap_or_default();
            match names[..] {
                [_] => {}
                ["usr", ref name @ ..] => set_property(name.join("."), leaf, extras)?,
                ["mcd", "Type"] => extras.subject = Some(text.into()),
                ["jms", "Gid"] => extras.group_id = Some(text.into()),
                // JMS has a signed number, which Qpid JMS sends by its bits.
                ["jms", "Seq"] => {
                    let number = text.trim().parse().map_err(|_| malformed("Seq is not a number"));
                    extras.group_sequence = Some(number.map(i32::cast_unsigned)?);
                }
                ["jms", "Cid"] if md.CorrelId == ids::NONE => md.CorrelId = correlation_id(text),
                ["jms", "Rto"] if field::is_blank(&md.ReplyToQ) => set_reply_queue(text, md)?,
                _ if has_properties => set_property(names.join("."), leaf, extras)?,
                _ => {}
            }
        }
    }
    extras.folders = Some(folders);
    Ok(())
}

fn correlation_id(text: &str) -> ids::Bytes {
    let bytes = text.strip_prefix("ID:").and_then(from_hex);
    ids::to_bytes(bytes.map_or_else(|| Id::String(text.into()), Id::Binary))
}

/// From `queue://QMGR/QUEUE?OPTIONS`.
fn set_reply_queue(uri: &str, md: &mut MQMD) -> Result {
    let path = uri.split('?').next().and_then(|it| it.strip_prefix("queue://")?.split_once('/'));
    let (qmgr, queue) = path.ok_or_else(|| malformed("Rto is not queue://QMGR/QUEUE"))?;
    (md.ReplyToQ, md.ReplyToQMgr) = (names::short(queue), padded(qmgr));
    Ok(())
}

fn set_property(name: String, element: Node<'_, '_>, extras: &mut Extras) -> Result {
    let (text, kind) = (element.text().unwrap_or_default(), element.attribute("dt"));
    let (word, bytes) = (text.trim(), from_hex(text.trim()));
    let value = match kind.unwrap_or_default() {
        _ if element.attribute((XSI, "nil")) == Some("true") => Some(Value::Null),
        "boolean" if matches!(word, "0" | "1") => Some(Value::Boolean(word == "1")),
        "boolean" => word.parse().ok().map(Value::Boolean),
        "i1" => word.parse().ok().map(Value::Byte),
        "i2" => word.parse().ok().map(Value::Short),
        "i4" => word.parse().ok().map(Value::Int),
        "i8" | "int" => word.parse().ok().map(Value::Long),
        "r4" => word.parse().ok().map(Value::Float),
        "r8" => word.parse().ok().map(Value::Double),
        "bin.hex" => bytes.as_deref().map(Value::Binary),
        _ => Some(Value::String(text)),
    };
    let value = value.ok_or_else(|| malformed(format_args!("{name} is not of its type")))?;
    if name.starts_with(DESCRIPTOR_PREFIX) {
        return Err(malformed(format_args!("{name} is a field of the MQMD")));
    }
    extras.properties.retain(|(other, _)| *other != name);
    extras.properties.push((name, Encoded::of(value)));
    Ok(())
}

/// `None` if no folder can hold the name or the value.
fn element(name: &str, value: Value<'_>) -> Option<String> {
    let mut characters = name.chars();
    let is_name = characters.next().is_some_and(|it| it.is_ascii_alphabetic() || it == '_')
        && characters.all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it));
    let (attribute, text) = match value {
        Value::Null => (" xsi:nil='true'", String::new()),
        Value::Boolean(value) => (" dt='boolean'", u8::from(value).to_string()),
        Value::Byte(number) => (" dt='i1'", number.to_string()),
        Value::Short(number) => (" dt='i2'", number.to_string()),
        Value::Int(number) => (" dt='i4'", number.to_string()),
        Value::Timestamp(ms) => (" dt='i8'", ms.to_string()),
        Value::Float(number) => (" dt='r4'", format!("{number:?}")),
        Value::Double(number) => (" dt='r8'", format!("{number:?}")),
        Value::Binary(bytes) => (" dt='bin.hex'", field::hex(bytes)),
        Value::String(text) | Value::Symbol(text) => ("", escaped(text)?),
        _ => (" dt='i8'", i64::try_from(value.integer()?).ok()?.to_string()),
    };
    is_name.then(|| format!("<{name}{attribute}>{text}</{name}>"))
}

fn escaped(text: &str) -> Option<String> {
    text.chars().try_fold(String::new(), |mut escaped, character| {
        match character {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '\r' => escaped += "&#13;",
            '\t' | '\n' | ' '..='\u{FFFD}' | '\u{10000}'.. => escaped.push(character),
            _ => return None,
        }
        Some(escaped)
    })
}

/// Folders for a message that was put without any. Empty if it has nothing for them.
pub fn write(extras: &Extras, md: &MQMD) -> Vec<String> {
    let text = |name, text: &Option<String>| element(name, Value::String(text.as_ref()?));
    let kind = text("Type", &extras.subject).unwrap_or_default();
    let sequence = extras.group_sequence.map(|number| format!("<Seq>{}</Seq>", number as i32));
    let jms: String = [text("Gid", &extras.group_id), sequence].into_iter().flatten().collect();
    let properties = extras.properties.iter();
    let usr: String = properties.filter_map(|(name, value)| element(name, value.value())).collect();
    if [&kind, &jms, &usr].iter().all(|it| it.is_empty()) {
        return Vec::new();
    }
    let domain = if md.Format == MQFMT_STRING { "jms_text" } else { "jms_bytes" };
    let folders = [("mcd", format!("<Msd>{domain}</Msd>{kind}")), ("jms", jms), ("usr", usr)];
    let filled = folders.into_iter().filter(|(_, content)| !content.is_empty());
    filled.map(|(name, content)| format!("<{name}>{content}</{name}>")).collect()
}

/// Without what an MQRFH2 shows. A program that has seen that decides for itself what goes on.
pub fn unshown(extras: &Extras) -> Extras {
    let (subject, group_id, group_sequence, folders) = (None, None, None, None);
    let mut rest = Extras { subject, group_id, group_sequence, folders, ..extras.clone() };
    rest.properties.retain(|(name, value)| element(name, value.value()).is_none());
    rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::structures::Versioned;

    fn extras_of(folders: Vec<String>) -> Result<Extras> {
        let mut extras = Extras::default();
        read(folders, &mut MQMD::initial(), &mut extras)
            .map(|()| Extras { folders: None, ..extras })
    }

    #[test]
    fn a_property_of_each_type_comes_back_from_its_folder() {
        let values = [
            Value::Null,
            Value::Boolean(true),
            Value::Byte(-1),
            Value::Short(2),
            Value::Int(3),
            Value::Long(i64::MIN),
            Value::Float(0.1),
            Value::Double(1e300),
            Value::Binary(&[0, 255]),
            Value::String(" </usr>&\r\n]]>é "),
            Value::String(""),
        ];
        let named = values.iter().enumerate().map(|(n, it)| (format!("p.{n}"), Encoded::of(*it)));
        let extras = Extras {
            subject: Some("order".into()),
            group_id: Some("g".into()),
            group_sequence: Some(u32::MAX),
            properties: named.collect(),
            ..Extras::default()
        };
        assert_eq!(extras_of(write(&extras, &MQMD::initial())), Ok(extras));
    }

    #[test]
    fn a_bad_folder_is_refused() {
        let deep = "<a>".repeat(14_000) + &"</a>".repeat(14_000);
        for folder in ["<usr>", "<usr><n dt='i1'>300</n></usr>", "<jms><Rto>R</Rto></jms>", &deep] {
            assert_eq!(extras_of(vec![folder.into()]).unwrap_err().reason, MQRC_RFH_FORMAT_ERROR);
        }
    }
}
