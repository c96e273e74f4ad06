//! Other people's scripts, from the folder that HIGHBAR_SHARED names.

use std::collections::BTreeMap;
use std::fs;

use highbar_client::{Connection, Url};
use highbar_tests::shared_folder;
use serde_json::Value;

use crate::setup;

/// The queue that a line defines, and its attributes. It shares no code with the real parser, and
/// knows only as much as these scripts need: one line, and no blanks inside values.
fn defined_queue(line: &str) -> Option<(String, BTreeMap<String, Value>)> {
    let line = line.replace(" (", "(");
    let mut words = line.split_whitespace().map(|word| {
        let (keyword, value) = word.split_once('(').unwrap_or((word, ""));
        let value = value.trim_end_matches(')');
        let value = if value.starts_with('\'') {
            value.trim_matches('\'').into()
        } else {
            value.to_uppercase()
        };
        (keyword.to_uppercase(), word.contains('(').then_some(value))
    });
    let ((verb, _), (kind, name)) = (words.next()?, words.next()?);
    if verb != "DEFINE" || !kind.starts_with('Q') {
        return None;
    }
    let typed = |text: String| text.parse::<u64>().map_or(text.into(), Value::from);
    let attributes = words.filter(|(keyword, _)| keyword != "REPLACE");
    Some((
        name?,
        attributes.map(|(keyword, value)| (keyword, value.map_or(true.into(), typed))).collect(),
    ))
}

#[test]
fn every_queue_in_a_real_script_exists_with_its_attributes() {
    let Some(shared) = shared_folder() else { return };
    let mut queues_checked = 0;
    for entry in fs::read_dir(shared.join("mqsc")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "mqsc") {
            continue;
        }
        let script = fs::read_to_string(&path).unwrap();
        let setup = setup();
        let server = setup.start();
        // Now, since the script's rules may shut the default channel.
        let mut connection = Connection::open(&Url::from(server.address)).unwrap();
        let output = server.client(&["mqsc", "--no-echo"], script.as_str()).output;
        let unfilled_templates = script.matches("{{").count();
        assert_eq!(output.matches("AMQ8405E").count(), unfilled_templates, "{path:?}: {output}");
        for (name, attributes) in script.lines().filter_map(defined_queue) {
            let shown = connection.command(&format!("DISPLAY QUEUE('{name}')")).unwrap();
            let shown: Value = serde_json::from_str(&shown).unwrap();
            assert_eq!(shown["objects"][0]["QUEUE"], name, "{path:?}");
            for (keyword, value) in attributes {
                assert_eq!(shown["objects"][0][&keyword], value, "{path:?}: {keyword} of {name}");
            }
            queues_checked += 1;
        }
    }
    assert!(queues_checked >= 56, "only {queues_checked} queues were found");
}
