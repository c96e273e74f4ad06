//! The service processor: storage size, the ASCII console and the quiesce signal.
//!
//! The console carries bytes unchanged, so UTF-8 passes through it. Output needs no heap.

use core::arch::asm;
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, Ordering};

use spin::Mutex;

use super::cpu::psw;
use super::interruption::{self, Interruption};

const READ_SCP_INFO: u32 = 0x0002_0001;
const WRITE_EVENT_DATA: u32 = 0x0076_0005;
const READ_EVENT_DATA: u32 = 0x0077_0005;
const WRITE_EVENT_MASK: u32 = 0x0078_0005;

const READ_COMPLETE: u16 = 0x0010;
const COMPLETE: u16 = 0x0020;
/// Complete, and there are more events than fitted.
const COMPLETE_WITH_MORE: u16 = 0x0220;

const ASCII_CONSOLE: u8 = 0x1a;
const QUIESCE: u8 = 0x1d;

const SCCB_BYTES: usize = 4096;
const SCCB_HEADER_BYTES: usize = 8;
const EVENT_HEADER_BYTES: usize = 6;
const TEXT_START: usize = SCCB_HEADER_BYTES + EVENT_HEADER_BYTES;

/// The service-call control block. As a static it is below the bar, where it must be.
#[repr(C, align(4096))]
struct Sccb([u8; SCCB_BYTES]);

static SCCB: Mutex<Sccb> = Mutex::new(Sccb([0; SCCB_BYTES]));
/// Starts true, because what was sent before we asked for events is not signalled again.
static EVENTS_PENDING: AtomicBool = AtomicBool::new(true);

impl Sccb {
    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        core::array::from_fn(|index| self.0[offset + index])
    }

    fn set(&mut self, offset: usize, bytes: &[u8]) {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Runs a command on the first `length` bytes, and returns its response code.
    fn call(&mut self, command: u32, length: usize) -> Option<u16> {
        const BUSY: u32 = 2;
        self.0[..SCCB_HEADER_BYTES].fill(0);
        self.set(0, &(length as u16).to_be_bytes());
        loop {
            let condition: u32;
            // SAFETY: SERVICE CALL uses only this block, which we hold until it has finished.
            unsafe {
                asm!(
                    ".insn rre,0xb2200000,{command},{sccb}",
                    "ipm {condition}",
                    command = in(reg) u64::from(command),
                    sccb = in(reg) &raw mut *self,
                    condition = lateout(reg) condition,
                    options(nostack),
                );
            }
            match condition >> 28 & 3 {
                0 => break,
                BUSY => await_completion(),
                _ => return None,
            }
        }
        await_completion();
        Some(u16::from_be_bytes(self.field(6)))
    }
}

fn await_completion() {
    loop {
        let taken = interruption::take(psw::EXTERNAL | psw::WAIT);
        if let Some(Interruption::ServiceSignal { parameter }) = taken {
            note_signal(parameter);
            // The rest of the parameter is the address of the block that is finished, if any.
            if parameter & !7 != 0 {
                return;
            }
        }
    }
}

pub fn note_signal(parameter: u32) {
    if parameter & 3 != 0 {
        EVENTS_PENDING.store(true, Ordering::Relaxed);
    }
}

pub fn events_pending() -> bool {
    EVENTS_PENDING.load(Ordering::Relaxed)
}

pub fn enable_events() {
    let bit = |event: u8| 1_u32 << (32 - event);
    let mut sccb = SCCB.lock();
    sccb.0.fill(0);
    sccb.set(10, &4_u16.to_be_bytes());
    sccb.set(12, &(bit(ASCII_CONSOLE) | bit(QUIESCE)).to_be_bytes());
    sccb.set(16, &bit(ASCII_CONSOLE).to_be_bytes());
    // If this fails there is no console to say so on, and the queue manager can run without one.
    sccb.call(WRITE_EVENT_MASK, 28);
}

pub fn storage_bytes() -> Option<u64> {
    let mut sccb = SCCB.lock();
    sccb.0.fill(0);
    if sccb.call(READ_SCP_INFO, SCCB_BYTES)? != READ_COMPLETE {
        return None;
    }
    // Each value has a short field, which is zero if it needed the long one.
    let increments = match u16::from_be_bytes(sccb.field(8)) {
        0 => u64::from_be_bytes(sccb.field(104)),
        short => short.into(),
    };
    let increment_mb = match sccb.0[10] {
        0 => u32::from_be_bytes(sccb.field(100)),
        short => short.into(),
    };
    increments.checked_mul(u64::from(increment_mb) << 20)
}

pub enum Input<'a> {
    Typed(&'a [u8]),
    Quiesce,
}

/// Reads one block of events. `handle` must not use the console.
pub fn read_events(mut handle: impl FnMut(Input<'_>)) {
    EVENTS_PENDING.store(false, Ordering::Relaxed);
    let mut sccb = SCCB.lock();
    sccb.0.fill(0);
    if !matches!(sccb.call(READ_EVENT_DATA, SCCB_BYTES), Some(COMPLETE | COMPLETE_WITH_MORE)) {
        return;
    }
    let mut rest = &sccb.0[SCCB_HEADER_BYTES..];
    while let [high, low, kind, ..] = *rest
        && let Some((event, after)) = rest.split_at_checked(u16::from_be_bytes([high, low]).into())
        && let Some(data) = event.get(EVENT_HEADER_BYTES..)
    {
        match (kind, data) {
            // A leading zero says that text follows.
            (ASCII_CONSOLE, [0, typed @ ..]) => handle(Input::Typed(typed)),
            (QUIESCE, _) => handle(Input::Quiesce),
            _ => {}
        }
        rest = after;
    }
}

/// Gathers text in the control block, and sends it whenever that is full.
struct Output<'a> {
    sccb: &'a mut Sccb,
    end: usize,
}

impl Output<'_> {
    fn push(&mut self, byte: u8) {
        if self.end == SCCB_BYTES {
            self.send();
        }
        self.sccb.0[self.end] = byte;
        self.end += 1;
    }

    fn send(&mut self) {
        let [high, low] = ((self.end - SCCB_HEADER_BYTES) as u16).to_be_bytes();
        self.sccb.set(SCCB_HEADER_BYTES, &[high, low, ASCII_CONSOLE, 0, 0, 0]);
        // A console that fails must not stop the queue manager.
        self.sccb.call(WRITE_EVENT_DATA, self.end);
        self.end = TEXT_START;
    }
}

impl Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // The core sends no control characters, but a panic's message may hold any.
        for character in text.chars().map(|each| if each.is_control() { ' ' } else { each }) {
            character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| self.push(byte));
        }
        Ok(())
    }
}

/// Shows one line, of any length.
pub fn say(line: fmt::Arguments<'_>) {
    let mut sccb = SCCB.lock();
    let mut output = Output { sccb: &mut sccb, end: TEXT_START };
    // Only a value's own `Display` can fail, and what came before it is still worth showing.
    let _ = output.write_fmt(line);
    output.push(b'\n');
    output.send();
}

/// Takes the console from code that failed while using it.
///
/// # Safety
///
/// That code must never run again.
pub unsafe fn seize() {
    // SAFETY: by the caller's promise, no guard will be used again.
    unsafe { SCCB.force_unlock() };
}
