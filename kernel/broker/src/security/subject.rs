//! The distinguished names of certificates, and SSLPEER's patterns for them.

use alloc::string::String;
use alloc::vec::Vec;

use super::generic;

/// Types and values, the most significant last.
pub type Subject = [(String, String)];

const TYPES: &str = "SERIALNUMBER MAIL UID CN T OU DC O STREET L ST PC C";
const SYNONYMS: [(&str, &str); 4] = [("E", "MAIL"), ("USERID", "UID"), ("SP", "ST"), ("S", "ST")];

/// As RFC 4514 writes it, so that no value can pass for two parts.
pub fn spelt(subject: &Subject) -> String {
    let escaped = |value: &str| value.replace('\\', "\\\\").replace(',', "\\,");
    let parts = subject.iter().rev().map(|(kind, value)| format!("{kind}={}", escaped(value)));
    parts.collect::<Vec<_>>().join(",")
}

/// `None` unless there is exactly one.
pub fn common_name(subject: &Subject) -> Option<&str> {
    let mut names = subject.iter().filter(|(kind, _)| kind == "CN");
    names.next().filter(|_| names.next().is_none()).map(|(_, name)| name.as_str())
}

/// Such as `CN=app*, O=Acme`. A subject must have each of the parts, and may have more.
pub struct SubjectPattern(Vec<(&'static str, String)>);

impl SubjectPattern {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut parts, mut characters) = (Vec::from([String::new()]), text.chars());
        let mut is_quoted = false;
        while let Some(character) = characters.next() {
            match character {
                '"' => is_quoted = !is_quoted,
                ',' | ';' if !is_quoted => parts.push(String::new()),
                '\\' => parts.last_mut()?.push(characters.next().filter(|it| *it != '*')?),
                _ => parts.last_mut()?.push(character),
            }
        }
        let part = |part: &String| {
            let (kind, value) = part.split_once('=')?;
            let is_written = |name: &str| name.eq_ignore_ascii_case(kind.trim());
            let synonym = SYNONYMS.iter().find(|(name, _)| is_written(name)).map(|it| it.1);
            Some((synonym.or(TYPES.split(' ').find(|it| is_written(it)))?, value.trim().into()))
        };
        parts.iter().map(part).collect::<Option<_>>().filter(|_| !is_quoted).map(Self)
    }

    /// A subject that has just these parts.
    pub fn into_subject(self) -> Vec<(String, String)> {
        self.0.into_iter().rev().map(|(kind, value)| (kind.into(), value)).collect()
    }

    pub fn matches(&self, subject: &Subject) -> bool {
        self.0.iter().all(|(wanted, pattern)| {
            subject.iter().any(|(kind, value)| kind == wanted && generic::matches(pattern, value))
        })
    }

    /// The more specific pattern has the lesser key: the first type of `TYPES` in which two differ
    /// decides.
    pub fn vagueness(&self) -> impl Ord + use<> {
        let of_type = |kind: &str| {
            let values = self.0.iter().filter(|part| part.0 == kind).map(|part| &part.1);
            let count = values.clone().count();
            (usize::MAX - count, values.map(|it| generic::vagueness(it)).collect::<Vec<_>>())
        };
        TYPES.split(' ').map(of_type).collect::<Vec<_>>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_in_a_value_does_not_make_another_part() {
        let honest = [("O".into(), "Acme".into()), ("CN".into(), "app1".into())];
        let other = [("CN".into(), "app1,O=Acme".into())];
        let pattern = SubjectPattern::parse("cn=app*, O=\"Acme\"").unwrap();
        assert!(pattern.matches(&honest) && !pattern.matches(&other));
        assert_eq!([spelt(&honest), spelt(&other)], ["CN=app1,O=Acme", "CN=app1\\,O=Acme"]);
        assert!(SubjectPattern::parse(&spelt(&other)).unwrap().matches(&other));
        assert!(["", "app", "XX=1", "CN=\"a"].iter().all(|it| SubjectPattern::parse(it).is_none()));
    }
}
