//! Virtio's channel transport, revision 1. Payloads are big-endian, except feature words and
//! device configuration.

use alloc::format;
use alloc::string::String;
use core::arch::asm;
use core::sync::atomic::AtomicU64;

use super::channel::{ControlUnit, Subchannel};
use crate::virtio::ring::{self, Ring};

pub const NETWORK: ControlUnit = ControlUnit { kind: 0x3832, model: 1 };
pub const BLOCK: ControlUnit = ControlUnit { kind: 0x3832, model: 2 };

const WRITE_FEATURES: u8 = 0x11;
const READ_FEATURES: u8 = 0x12;
const SET_QUEUE: u8 = 0x13;
const READ_CONFIGURATION: u8 = 0x22;
const WRITE_STATUS: u8 = 0x31;
const READ_QUEUE_SIZE: u8 = 0x32;
const RESET: u8 = 0x33;
const SET_INDICATORS: u8 = 0x43;
const SET_REVISION: u8 = 0x83;

const ACKNOWLEDGE: u8 = 1;
const DRIVER: u8 = 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;
const FEATURE_VERSION_1: u64 = 1 << 32;

/// A device interrupts only if it has somewhere to mark which queue has news. We never read the
/// marks, since looking at three rings is as quick.
static INDICATORS: AtomicU64 = AtomicU64::new(0);

pub struct Transport(Subchannel);

impl Transport {
    /// Resets the device and agrees on exactly these features.
    pub fn open(subchannel: Subchannel, features: u64) -> Result<Self, String> {
        let transport = Self(subchannel);
        transport.exchange(SET_REVISION, [0, 1, 0, 0])?;
        transport.exchange(RESET, [0])?;
        transport.exchange(WRITE_STATUS, [ACKNOWLEDGE | DRIVER])?;
        for word in 0..2 {
            let wanted = ((features | FEATURE_VERSION_1) >> (32 * word)) as u32;
            let [offered @ .., _] = transport.exchange(READ_FEATURES, [0, 0, 0, 0, word])?;
            let missing = u64::from(wanted & !u32::from_le_bytes(offered)) << (32 * word);
            if missing != 0 {
                let number = subchannel.device_number;
                return Err(format!("device {number:04X} lacks virtio features {missing:#x}"));
            }
            let [a, b, c, d] = wanted.to_le_bytes();
            transport.exchange(WRITE_FEATURES, [a, b, c, d, word])?;
        }
        transport.exchange(WRITE_STATUS, [ACKNOWLEDGE | DRIVER | FEATURES_OK])?;
        Ok(transport)
    }

    fn exchange<const N: usize>(&self, command: u8, mut data: [u8; N]) -> Result<[u8; N], String> {
        // SAFETY: the only addresses that this module sends are of `INDICATORS` and of rings,
        // which are there for the device and are never freed.
        unsafe { self.0.run(command, &mut data) }.map(|()| data)
    }

    /// The first `N` bytes of the device's configuration.
    pub fn configuration<const N: usize>(&self) -> Result<[u8; N], String> {
        self.exchange(READ_CONFIGURATION, [0; N])
    }

    /// Makes the largest ring that the device takes for this queue, and gives it to the device.
    pub fn ring<T>(&self, queue: u16) -> Result<Ring<T>, String> {
        let [high, low] = queue.to_be_bytes();
        let [_, _, size @ ..] = self.exchange(READ_QUEUE_SIZE, [high, low, 0, 0])?;
        let size = u16::from_be_bytes(size).min(ring::SIZE_MAX);
        if !size.is_power_of_two() {
            let number = self.0.device_number;
            return Err(format!("queue {queue} of device {number:04X} has size {size}"));
        }
        let ring = Ring::new(size);
        let [descriptors, available, used] = ring.addresses();
        let words = [descriptors, u64::from(queue) << 16 | u64::from(size), available, used];
        let words = words.map(u64::to_be_bytes);
        self.exchange::<32>(SET_QUEUE, zerocopy::transmute!(words))?;
        Ok(ring)
    }

    /// Lets the device start, once it has its rings.
    pub fn go(&self) -> Result<(), String> {
        self.exchange(SET_INDICATORS, INDICATORS.as_ptr().expose_provenance().to_be_bytes())?;
        self.exchange(WRITE_STATUS, [ACKNOWLEDGE | DRIVER | FEATURES_OK | DRIVER_OK])?;
        Ok(())
    }

    /// Tells the device of new buffers in a ring, if it needs telling.
    pub fn notify<T>(&self, queue: u16, ring: &mut Ring<T>) {
        const CCW_NOTIFY: u64 = 3;
        if !ring.take_notice() {
            return;
        }
        let result: i64;
        // SAFETY: DIAGNOSE 500 only makes the device look at buffers that it has been lent.
        unsafe {
            asm!(
                "diag %r2,%r4,0x500",
                in("r1") CCW_NOTIFY,
                inout("r2") u64::from(self.0.id) => result,
                in("r3") u64::from(queue),
                in("r4") 0_u64,
                options(nostack),
            );
        }
        assert!(result >= 0, "device {:04X} has gone", self.0.device_number);
    }
}
