//! The end of a run that cannot go on: reason, PSW, registers and callers on the console.
//! Nothing here uses the heap, and a fault's dump has a stack of its own.

use core::arch::{asm, global_asm};
use core::fmt::{self, Arguments};
use core::panic::PanicInfo;
use core::slice;
use core::sync::atomic::{AtomicBool, Ordering};

use highbar_hal::FRAME_BYTES;

use super::backtrace::{self, STACK_POINTER, StackFrame};
use super::cpu::{self, prefix};
use super::{protection, sclp};
use crate::{dump_format, wait_code};

const STACK_BYTES: usize = 64 * 1024;
const CALLS_MAX: usize = 64;
const CALLS_PER_LINE: usize = 8;

global_asm!(
    ".section .bss.dump_stack,\"aw\",@nobits",
    ".balign 8",
    "   .skip {stack_bytes}",
    "dump_stack:",
    "   .skip 160",
    ".section .text.dump,\"ax\"",
    ".macro fault_handler name, new_psw",
    ".globl \\name",
    ".balign 8",
    "\\name:",
    "   stmg  %r0,%r15,{saved}",
    "   lghi  %r2,\\new_psw",
    "   larl  %r15,dump_stack",
    "   brasl %r14,{fault}",
    "   lmg   %r0,%r15,{saved}",
    "   lpswe \\new_psw-{old_psw_distance}",
    ".endm",
    "fault_handler on_restart, {restart}",
    "fault_handler on_supervisor_call, {supervisor_call}",
    "fault_handler on_program_check, {program}",
    "fault_handler on_machine_check, {machine_check}",
    stack_bytes = const STACK_BYTES,
    saved = const prefix::SAVED_REGISTERS,
    old_psw_distance = const prefix::OLD_PSW_DISTANCE,
    restart = const prefix::RESTART_NEW_PSW,
    supervisor_call = const prefix::SUPERVISOR_CALL_NEW_PSW,
    program = const prefix::PROGRAM_NEW_PSW,
    machine_check = const prefix::MACHINE_CHECK_NEW_PSW,
    fault = sym fault,
);

unsafe extern "C" {
    pub fn on_restart();
    pub fn on_supervisor_call();
    pub fn on_program_check();
    pub fn on_machine_check();
    static __build_id: u8;
    static __build_id_end: u8;
    static __unwind_tables: u8;
    static __unwind_tables_end: u8;
}

fn doubleword(address: usize) -> u64 {
    u64::from_be_bytes(cpu::read_prefix(address))
}

/// Returns only if all that was wrong was a translation table that had yet to be written.
extern "C" fn fault(new_psw: usize) {
    let old_psw = new_psw - prefix::OLD_PSW_DISTANCE;
    let psw = [doubleword(old_psw), doubleword(old_psw + 8)];
    let registers = core::array::from_fn(|number| doubleword(prefix::SAVED_REGISTERS + 8 * number));
    let mut frame = StackFrame { address: psw[1], registers };
    match new_psw {
        prefix::PROGRAM_NEW_PSW => {
            let code = u16::from_be_bytes(cpu::read_prefix(prefix::PROGRAM_CODE));
            if exception_name(code) == UNMAPPED && protection::map_missing() {
                return;
            }
            // A function may store its registers, or probe a page ahead, before it moves the pointer.
            let floor = protection::stack().start as i64 + FRAME_BYTES as i64;
            let overflowed = (registers[STACK_POINTER] as i64) < floor;
            let name = if overflowed { "stack overflow" } else { exception_name(code) };
            // A translation exception leaves the PSW at its instruction; the others, after it.
            if exception_name(code) != UNMAPPED {
                let length = u16::from_be_bytes(cpu::read_prefix(prefix::INSTRUCTION_LENGTH)) & 6;
                frame.address = frame.address.saturating_sub(length.into());
            }
            let branch = doubleword(prefix::BREAKING_EVENT);
            let reason =
                format_args!("program check {code:04X}, {name}; last branch at {branch:X}");
            dump(reason, psw, frame)
        }
        prefix::MACHINE_CHECK_NEW_PSW => {
            let code = doubleword(prefix::MACHINE_CHECK_CODE);
            dump(format_args!("machine check {code:016X}"), psw, frame)
        }
        prefix::RESTART_NEW_PSW => dump(format_args!("restart by the operator"), psw, frame),
        _ => dump(format_args!("unexpected supervisor call"), psw, frame),
    }
}

const UNMAPPED: &str = "nothing is mapped at that address";

fn exception_name(code: u16) -> &'static str {
    match code & 0x7f {
        0x01 => "operation exception",
        0x02 => "privileged-operation exception",
        0x03 => "execute exception",
        0x04 => "protection exception",
        0x05 => "addressing exception",
        0x06 => "specification exception",
        0x07 => "data exception",
        0x08 => "fixed-point-overflow exception",
        0x09 => "fixed-point-divide exception",
        0x10 | 0x11 | 0x38..=0x3b => UNMAPPED,
        0x13 => "special-operation exception",
        0x15 => "operand exception",
        _ => "other exception",
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let mut registers = [0_u64; 16];
    let (high, low, address): (u32, u32, u64);
    // SAFETY: STMG stores sixteen doublewords, all inside `registers`.
    unsafe {
        asm!(
            "stmg %r0,%r15,0({registers})",
            "epsw {high},{low}",
            "larl {address},.",
            registers = in(reg_addr) &raw mut registers,
            high = out(reg) high,
            low = out(reg_addr) low,
            address = out(reg) address,
            options(nostack),
        );
    }
    let psw = [u64::from(high) << 32 | u64::from(low), address];
    let frame = StackFrame { address, registers };
    match info.location() {
        Some(place) => dump(format_args!("panic at {place}: {}", info.message()), psw, frame),
        None => dump(format_args!("panic: {}", info.message()), psw, frame),
    }
}

fn dump(reason: Arguments<'_>, psw: [u64; 2], frame: StackFrame) -> ! {
    static DUMPING: AtomicBool = AtomicBool::new(false);
    // A fault in the dump itself must not start another.
    if !DUMPING.swap(true, Ordering::Relaxed) {
        // SAFETY: whatever was using the console will never run again.
        unsafe { sclp::seize() };
        protection::suspend();
        sclp::say(format_args!("{} system error: {reason}", dump_format::FIRST));
        sclp::say(format_args!("PSW     {:016X} {:016X}", psw[0], psw[1]));
        for (row, [a, b, c, d]) in frame.registers.as_chunks().0.iter().enumerate() {
            let (first, last) = (row * 4, row * 4 + 3);
            sclp::say(format_args!("R{first:02}-R{last:02} {a:016X} {b:016X} {c:016X} {d:016X}"));
        }
        show_calls(frame);
        sclp::say(format_args!("{} end of dump; highbar dump names its calls", dump_format::LAST));
    }
    cpu::disabled_wait(wait_code::CRASHED)
}

fn show_calls(frame: StackFrame) {
    // SAFETY: the linker puts each pair of symbols around constants.
    let [build_id, tables] = unsafe {
        [
            (&raw const __build_id, &raw const __build_id_end),
            (&raw const __unwind_tables, &raw const __unwind_tables_end),
        ]
        .map(|(start, end)| slice::from_raw_parts(start, end.addr() - start.addr()))
    };
    let digits = fmt::from_fn(|f| build_id.iter().try_for_each(|byte| write!(f, "{byte:02x}")));
    sclp::say(format_args!("{} {digits}", dump_format::BUILD));

    let mut calls = [0; CALLS_MAX];
    let found = calls.iter_mut().zip(backtrace::walk(frame, tables));
    let count = found.map(|(place, address)| *place = address).count();
    for row in calls[..count].chunks(CALLS_PER_LINE) {
        let row = fmt::from_fn(|f| row.iter().try_for_each(|address| write!(f, " {address:08X}")));
        sclp::say(format_args!("{}{row}", dump_format::CALLS));
    }
}
