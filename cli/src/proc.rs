//! The files of /proc whose lines have the form `label: value`.

pub fn field(path: &str, label: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(found, _)| found.trim() == label).map(|(_, value)| value.trim().into())
}

/// Without any unit.
pub fn number(path: &str, label: &str) -> Option<u64> {
    field(path, label)?.split(' ').next()?.parse().ok()
}
