//! Seeded: a failure prints the seed that replays it.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_queues::{Definition, Kind, Value};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::parsed;
use crate::attributes::{self, Attribute, Shape};
use crate::command::Command;
use crate::dump::command_lines;
use crate::foreign::Restriction;
use crate::vocabulary::{OBJECT_TYPES, verbs_and_nouns};
use crate::{Reply, check, mqsc_lines, split};

struct Dice(ChaCha8Rng);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    fn text(&mut self, alphabet: &str, bytes_max: usize) -> String {
        let alphabet: Vec<char> = alphabet.chars().collect();
        let mut text: String =
            (0..self.below(bytes_max + 1)).map(|_| *self.pick(&alphabet)).collect();
        text.truncate(text.floor_char_boundary(bytes_max));
        text.trim_end_matches(' ').into()
    }

    fn value(&mut self, attribute: &Attribute) -> Value {
        match attribute.shape {
            _ if Restriction::of(attribute.name).is_some() => attribute.default_value(),
            Shape::Number(least, most) => {
                Value::Number(*self.pick(&[least, most, least.midpoint(most)]))
            }
            Shape::Choice(words) => attribute.shape.read(self.pick::<&str>(words)).unwrap(),
            Shape::Lifetime => attribute.shape.read(self.pick::<&str>(&["NOLIMIT", "1"])).unwrap(),
            Shape::Custom => attribute.shape.read(self.pick::<&str>(&["", "capexpry(7)"])).unwrap(),
            Shape::Flag => Value::Number(self.below(2) as i64),
            Shape::Text(bytes_max) => Value::Text(self.text("aZ9 '\"()+-*;,é€\u{A0}𝄞", bytes_max)),
            Shape::Name => Value::Text(self.text(NAME_ALPHABET, 48)),
            Shape::GenericName => Value::Text(self.text(NAME_ALPHABET, 48) + "?.**"),
        }
    }

    fn definition(&mut self, kind: Kind) -> Definition {
        let name = if kind == Kind::QueueManager {
            String::new()
        } else {
            self.text(NAME_ALPHABET, 47) + "q"
        };
        let mut definition = Definition::new(kind, &name);
        for attribute in attributes::of_kind(kind) {
            if self.below(2) == 0 {
                definition.attributes.insert(attribute.id, self.value(attribute));
            }
        }
        definition
    }
}

const NAME_ALPHABET: &str = "aZ09./_%-:";

#[test]
fn a_dump_loads_again_unchanged_whatever_the_defaults_are() {
    for seed in 0..1000 {
        let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
        let kind = dice.pick(&OBJECT_TYPES).kind;
        let (original, defaults) = (dice.definition(kind), dice.definition(kind));
        assert!(original.encode().is_some(), "seed {seed}: too long to store");
        let file = command_lines(&original, Some(&defaults)).join("\r\n");
        let (target, change) = match parsed(&highbar_text::decode(file.as_bytes()).unwrap()) {
            Ok(
                Command::Define { target, change, replace: true, .. }
                | Command::Alter { target, change, .. },
            ) => (target, change),
            other => panic!("seed {seed}: {other:?}"),
        };
        assert_eq!((target.kind, &target.name), (kind, &original.name), "seed {seed}");
        let mut loaded = defaults;
        loaded
            .attributes
            .extend(change.values.into_iter().map(|(attribute, value)| (attribute.id, value)));
        for attribute in attributes::of_kind(kind) {
            assert_eq!(attribute.value_in(&loaded), attribute.value_in(&original), "seed {seed}");
        }
    }
}

const SAMPLES: [&str; 7] = [
    "DEFINE QL('a') LIKE(B) DESCR('é''x') +\n  MAXDEPTH(5) NOSHARE REPLACE;",
    "ZMQSC DISPLAY QL-A* WHERE(CURDEPTH GT 0) AFTER-'A' STATS",
    "DIS Q(*) TYPE(QA) WHERE(DESCR LK 'a*') ALL",
    "ALTER QMGR CHLAUTH(DISABLED) -\n DEADQ(' ')",
    "ZCTKA ALTER MQM-64M MQMSWPL=90",
    "MOVE QL(A) TOQLOCAL(B) TYPE(ADD)",
    "DUMP AFTER(QLOCAL 'A')",
];

fn damaged_script(dice: &mut Dice) -> Vec<u8> {
    let mut bytes = dice.pick(&SAMPLES).as_bytes().to_vec();
    for _ in 0..=dice.below(4) {
        let at = dice.below(bytes.len() + 1);
        let end = (at + dice.below(3).pow(3)).min(bytes.len());
        let insert = match dice.below(5) {
            0 => {
                let (verb, noun) = *dice.pick(&verbs_and_nouns().collect::<Vec<_>>());
                format!(" {verb} {noun}").into_bytes()
            }
            1 => format!(" {}", dice.pick(attributes::ATTRIBUTES).name).into_bytes(),
            2 => [dice.below(256) as u8].into(),
            _ => dice.text("()'+-=*;,? \t\r\né\u{2028}9", 4).into_bytes(),
        };
        bytes.splice(at..end, insert);
    }
    bytes
}

#[test]
fn a_damaged_script_gets_a_reply_that_points_inside_it() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..30_000 {
        let bytes = damaged_script(&mut Dice(ChaCha8Rng::seed_from_u64(seed)));
        // A client's command does not pass through the decoder.
        let script =
            highbar_text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        for reply in split(&script).filter_map(|statement| check(&statement)) {
            *(if reply.is_ok() { &mut accepted } else { &mut refused }) += 1;
            if let Some(at) = reply.position {
                let line = script.lines().nth(at.line - 1).unwrap_or_else(|| panic!("seed {seed}"));
                assert!(at.column <= line.chars().count() + 1, "seed {seed}");
            }
            assert!(!mqsc_lines(&reply).concat().contains(char::is_control), "seed {seed}");
            assert_eq!(Reply::from_json(&reply.to_json()).unwrap(), reply, "seed {seed}");
        }
    }
    assert!(accepted > 500 && refused > 500, "{accepted} accepted, {refused} refused");
}
