//! MQSC scripts, CTKA files and selectors.

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use highbar_amqp::{Encode, Properties, Reader, Section, Value};
use highbar_kernel::admin::{self, Reply};
use highbar_kernel::ctka::{self, Ctka};
use highbar_kernel::message::window::Message;
use highbar_kernel::selector::Selector;
use highbar_kernel::text;

pub fn mqsc(bytes: &[u8]) -> bool {
    // A client's command does not pass through the decoder.
    let script = text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into());
    let mut valid = true;
    for reply in admin::split(&script).filter_map(|statement| admin::check(&statement)) {
        valid &= reply.is_ok();
        assert!(!admin::mqsc_lines(&reply).concat().contains(char::is_control));
        assert_eq!(Reply::from_json(&reply.to_json()).unwrap(), reply);
    }
    valid
}

pub fn scripts() -> Vec<Vec<u8>> {
    let scripts = [
        "* note\r\nDEFINE QLOCAL('a.b') +\r\n  DESCR('it''s') MAXDEPTH(5) 64BIT(NO) REPLACE;",
        "ALTER QMGR DEADQ(' ') -\n MAXMSGL(32768)\nCLEAR QL(A)\nDELETE QALIAS(B)",
        "DISPLAY QUEUE(*) TYPE(QLOCAL) WHERE(CURDEPTH GT 0) ALL",
        "ZMQSC DEF QL-ORDERS MAXDEPTH-10\nZCTKA ALTER MQM-64M",
        "MOVE QLOCAL(A) TOQLOCAL(B) TYPE(ADD)",
    ];
    scripts.map(Vec::from).into()
}

/// Whatever is accepted survives the keypoint, and can be written out and read again.
pub fn ctka(bytes: &[u8]) -> bool {
    let Ok(ctka) = ctka::parse_file(bytes).and_then(|settings| Ctka::new(&settings)) else {
        return false;
    };
    assert_eq!(Ctka::from_keypoint(&ctka.to_keypoint()).as_ref(), Ok(&ctka));
    assert!(ctka.volume_bytes.is_none_or(|bytes| ctka.least_volume_bytes() <= bytes));
    let file: String = ctka.fields().map(|(key, value)| format!("{key}={value}\n")).collect();
    assert_eq!(Ctka::new(&ctka::parse_file(file.as_bytes()).unwrap()), Ok(ctka));
    true
}

pub fn settings() -> Vec<Vec<u8>> {
    let file = "QMNAME='QM.1' # name\r\n* sizes\nMQM=9T\nSWB=300\nMQMSWPL=90%\nMQMSWPT=10\n\
                LOG=AUTO\nVOLUME=128 MiB\nMAXQ=17\nMQM.B=8M\nSWB.B=999\nPREFER=B";
    let wide = "\u{feff}MQM=8M\nLOG=2M".encode_utf16().flat_map(u16::to_le_bytes);
    vec![file.into(), wide.collect()]
}

/// An error points into the text. A selector and its opposite never both select, and the search
/// by ID never hides a message that is selected.
pub fn selector(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let selector = match Selector::parse(&text) {
        Ok(Some(selector)) => selector,
        Ok(None) => return true,
        Err(error) => {
            assert!((1..=text.chars().count() + 1).contains(&error.position));
            return false;
        }
    };
    let values =
        [("a", Value::Long(i64::MIN)), ("b", Value::Double(0.5)), ("c", Value::String("ré%"))];
    let values = values.to_bytes();
    let (message_id, correlation_id) = (Value::Ulong(7), Value::String("c"));
    let mut message = Properties { message_id, correlation_id, ..Properties::default() }.to_bytes();
    Section::ApplicationProperties(Reader::new(&values).read().unwrap()).encode(&mut message);
    if selects_whole(&selector, &message) {
        let mut ids = selector.required_ids().into_iter().zip([message_id, correlation_id]);
        assert!(ids.all(|(required, id)| required.is_empty() || required.contains(&id)));
        // The opposite may be over a limit.
        if let Ok(Some(opposite)) = Selector::parse(&format!("NOT ({text})")) {
            assert!(!selects_whole(&opposite, &message));
        }
    }
    true
}

/// For a message that is all in memory.
fn selects_whole(selector: &Selector, bytes: &[u8]) -> bool {
    let (length, work) = (bytes.len() as u32, &Cell::new(0));
    let read = &|_, _, _: &mut _, _: &_| unreachable!("all of it is here");
    let message = Message { start: bytes, length, read, delivery_count: 0, work };
    let mut judging = pin!(selector.judge(&message));
    loop {
        if let Poll::Ready(verdict) = judging.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return verdict == Ok(true);
        }
        work.set(0);
    }
}

pub fn selectors() -> Vec<Vec<u8>> {
    let selectors = [
        "JMSMessageID = 'ID:AMQP_ULONG:7' AND (JMSCorrelationID IN ('c') OR d IS NOT NULL)",
        "-a * 0x10 / (b - 1.5e0) NOT BETWEEN 010 AND 7L % 2 or not JMSRedelivered",
        "\"c\" LIKE '%é!%' ESCAPE '!' AND JMSMessageID NOT LIKE 'it''s_' AND b <> TRUE",
    ];
    selectors.map(Vec::from).into()
}
