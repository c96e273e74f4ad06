//! Seeded round trips, truncations and mutations.

use highbar_amqp::frame::{self, Frame, Layer};
use highbar_amqp::*;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

const SEEDS: u64 = 2_000;

struct Dice(ChaCha8Rng);

/// An owned value, to compare with what is decoded.
#[derive(Debug, PartialEq)]
enum Tree {
    Leaf(Vec<u8>),
    List(Vec<Tree>),
    Map(Vec<Tree>),
    Array(Vec<Tree>),
    Described(Vec<Tree>),
}

impl Dice {
    fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound as u64) as usize
    }

    /// Of any magnitude, so that every width is met.
    fn number(&mut self) -> u64 {
        self.0.next_u64() >> self.below(64)
    }

    fn maybe<T>(&mut self, value: T) -> Option<T> {
        (self.below(2) == 0).then_some(value)
    }

    fn text(&mut self) -> String {
        let length = [0, 3, 20, 130][self.below(4)];
        (0..length).map(|_| ['a', 'é', '€', '𝄞'][self.below(4)]).collect()
    }

    fn leaf(&mut self) -> Tree {
        let (number, text) = (self.number(), self.text());
        let values = [
            Value::Null,
            Value::Boolean(number & 1 == 1),
            Value::Short(number as i16),
            Value::Uint(number as u32),
            Value::Ulong(number),
            Value::Int(number as i32),
            Value::Long(!number as i64),
            Value::Double(f64::from_bits(number)),
            Value::Uuid([number as u8; 16]),
            Value::Binary(text.as_bytes()),
            Value::String(&text),
            Value::Symbol(&text),
        ];
        Tree::Leaf(values[self.below(values.len())].to_bytes())
    }

    fn tree(&mut self, depth: u32, out: &mut Vec<u8>) -> Tree {
        let (kind, count) = (if depth == 0 { 4 } else { self.below(6) }, self.below(4) as u32);
        let mut items =
            |out: &mut _, count| (0..count).map(|_| self.tree(depth - 1, out)).collect();
        match kind {
            0 | 1 => {
                let compound = [Compound::list, Compound::map][kind](out);
                let items = items(out, count << kind);
                compound.end(out, count << kind);
                [Tree::List, Tree::Map][kind](items)
            }
            2 => {
                out.push(0);
                Tree::Described(items(out, 2))
            }
            3 => {
                let Tree::Leaf(element) = self.leaf() else { unreachable!() };
                let array = Compound::array(out);
                out.push(element[0]);
                out.extend(element[1..].repeat(count as usize));
                array.end(out, count);
                Tree::Array((0..count).map(|_| Tree::Leaf(element.clone())).collect())
            }
            _ => {
                let Tree::Leaf(bytes) = self.leaf() else { unreachable!() };
                out.extend(&bytes);
                Tree::Leaf(bytes)
            }
        }
    }

    fn message(&mut self) -> (Header, Vec<u8>) {
        let number = self.number();
        let header = Header {
            durable: self.below(2) == 0,
            priority: self.maybe(number as u8),
            ttl_ms: self.maybe(number as u32),
            first_acquirer: self.below(2) == 0,
            delivery_count: self.number() as u32,
        };
        let mut bytes = header.to_bytes();
        Properties { subject: Some(&self.text()), ..Properties::default() }.encode(&mut bytes);
        match self.below(2) {
            0 => bytes.extend(b"\x00\x53\x77"),
            _ => bytes.extend(b"\x00\xa3\x11amqp:amqp-value:*"),
        }
        self.tree(4, &mut bytes);
        (header, bytes)
    }

    fn mutate(&mut self, bytes: &mut [u8]) {
        for _ in 0..=self.below(3) {
            let choices = [0, 1, 0x40, 0x56, 0xc0, 0xe0, 0xf0, 0xff, self.below(256) as u8];
            bytes[self.below(bytes.len())] = choices[self.below(choices.len())];
        }
    }

    fn check_in_parts(&mut self, mut message: &[u8]) -> Result<Header, DecodeError> {
        let mut scanner = Scanner::default();
        while !message.is_empty() {
            let (part, rest) = message.split_at(self.below(12).min(message.len()));
            scanner.feed(part)?;
            message = rest;
        }
        scanner.finish()
    }
}

fn expand(value: Result<Value<'_>, Fault>) -> Result<Tree, Fault> {
    Ok(match value? {
        Value::List(list) => Tree::List(list.map(expand).collect::<Result<_, _>>()?),
        Value::Array(array) => Tree::Array(array.map(expand).collect::<Result<_, _>>()?),
        Value::Map(map) => {
            let items = map.flat_map(|entry| [entry.map(|e| e.0), entry.map(|e| e.1)]);
            Tree::Map(items.map(expand).collect::<Result<_, _>>()?)
        }
        Value::Described(it) => {
            Tree::Described(vec![expand(it.descriptor())?, expand(it.value())?])
        }
        leaf => Tree::Leaf(leaf.to_bytes()),
    })
}

#[test]
fn values_survive_a_round_trip_and_no_prefix_is_a_value() {
    for seed in 0..SEEDS {
        let (mut dice, mut bytes) = (Dice::new(seed), Vec::new());
        let tree = dice.tree(4, &mut bytes);
        let value = Reader::new(&bytes).value();
        assert_eq!(expand(value), Ok(tree), "seed {seed}");
        assert_eq!(value.unwrap().to_bytes(), bytes, "seed {seed}");
        let prefix = &bytes[..dice.below(bytes.len())];
        assert_eq!(Reader::new(prefix).value(), Err(Fault::Truncated), "seed {seed}");
    }
}

#[test]
fn a_message_passes_however_it_is_split_but_not_if_it_is_cut() {
    for seed in 0..SEEDS {
        let mut dice = Dice::new(seed);
        let (header, message) = dice.message();
        assert_eq!(Scanner::default().check(&message), Ok(header), "seed {seed}");
        assert_eq!(dice.check_in_parts(&message), Ok(header), "seed {seed}");
        let cut = dice.check_in_parts(&message[..message.len() - 1]);
        assert_eq!(cut.map_err(|error| error.fault), Err(Fault::Truncated), "seed {seed}");
    }
}

#[test]
fn a_damaged_message_that_passes_can_be_decoded_in_full() {
    let (mut scanner, mut passed) = (Scanner::default(), 0);
    for seed in 0..10 * SEEDS {
        let mut dice = Dice::new(seed);
        let (_, mut message) = dice.message();
        dice.mutate(&mut message);
        let verdict = scanner.check(&message);
        assert_eq!(dice.check_in_parts(&message), verdict, "seed {seed}");
        let (mut reader, mut decoded) = (Reader::new(&message), true);
        while decoded && !reader.rest().is_empty() {
            decoded = expand(reader.value()).is_ok();
        }
        assert!(decoded || verdict.is_err(), "seed {seed}");
        assert!(Sections::new(&message).count() <= message.len());
        passed += u64::from(verdict.is_ok());
    }
    assert!((100..9 * SEEDS).contains(&passed), "{passed} passed: the mutations test too little");
}

fn performative<'a>(dice: &mut Dice, text: &'a str, symbols: &'a [&'a str]) -> Performative<'a> {
    let (number, flag) = (dice.number() as u32, dice.below(2) == 0);
    let error = dice.maybe(Error::new(condition::NOT_FOUND, text));
    let outcome = dice.maybe(Outcome::Rejected(Rejected { error }));
    let transactional = TransactionalState { txn_id: text.as_bytes(), outcome };
    let state = dice.maybe(DeliveryState::Transactional(transactional));
    let capabilities = Symbols::Slice(&symbols[..dice.below(symbols.len() + 1)]);
    let source = Source {
        address: dice.maybe(text),
        default_outcome: outcome,
        capabilities,
        ..Source::default()
    };
    let choices = [
        Performative::Open(Open {
            container_id: text,
            max_frame_size: number,
            offered_capabilities: capabilities,
            ..Open::default()
        }),
        Performative::Begin(Begin {
            remote_channel: dice.maybe(7),
            incoming_window: number,
            ..Begin::default()
        }),
        Performative::Attach(Attach {
            name: text,
            source: dice.maybe(source),
            target: dice.maybe(TargetKind::Coordinator(Coordinator { capabilities })),
            max_message_size: dice.number(),
            ..Attach::default()
        }),
        Performative::Flow(Flow {
            link_credit: dice.maybe(number),
            drain: flag,
            ..Flow::default()
        }),
        Performative::Transfer(Transfer {
            handle: number,
            state,
            aborted: flag,
            ..Transfer::default()
        }),
        Performative::Disposition(Disposition {
            last: dice.maybe(number),
            state,
            ..Disposition::default()
        }),
        Performative::Detach(Detach { handle: number, closed: flag, error }),
        Performative::End(End { error }),
        Performative::Close(Close { error }),
    ];
    choices[dice.below(choices.len())]
}

#[test]
fn frames_survive_a_round_trip_and_so_does_whatever_damage_leaves_readable() {
    for seed in 0..10 * SEEDS {
        let mut dice = Dice::new(seed);
        let (text, mut bytes) = (dice.text(), Vec::new());
        let symbols = ["queue", &text];
        let sent = performative(&mut dice, &text, &symbols);
        frame::write(&mut bytes, Layer::Amqp, 3, &sent);
        let frame = Frame::parse(&bytes, u32::MAX).unwrap().unwrap();
        assert_eq!(frame.decode(), Ok((sent, &[][..])), "seed {seed}");
        let body = &frame.body[..dice.below(frame.body.len())];
        assert!(Frame { body, ..frame }.decode::<Performative>().is_err(), "seed {seed}");

        dice.mutate(&mut bytes);
        if let Ok(Some(frame)) = Frame::parse(&bytes, u32::MAX)
            && let Ok((damaged, _)) = frame.decode::<Performative>()
        {
            assert_eq!(Reader::new(&damaged.to_bytes()).read(), Ok(damaged), "seed {seed}");
        }
    }
}
