//! The MQI's text of fixed width.

/// What comes before the first NUL, less its trailing blanks.
pub fn trimmed(field: &[u8]) -> &[u8] {
    let text = field.split(|byte| *byte == 0).next().unwrap_or_default();
    &text[..text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]
}

pub fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(trimmed(field)).into()
}

pub fn is_blank(field: &[u8]) -> bool {
    trimmed(field).is_empty()
}

/// Cut, or filled with blanks.
pub fn padded<const WIDTH: usize>(text: impl AsRef<[u8]>) -> [u8; WIDTH] {
    let text = text.as_ref();
    std::array::from_fn(|index| text.get(index).copied().unwrap_or(b' '))
}

pub fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"./_%-:".contains(&byte);
    (1..=48).contains(&text.len()) && text.bytes().all(is_allowed)
}

pub fn hex(bytes: &[u8]) -> String {
    highbar_client::amqp::id::to_hex(bytes).to_ascii_uppercase()
}
