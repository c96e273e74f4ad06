//! The end of a run that cannot go on: reason, PSW and registers on the console. Nothing here
//! uses the heap, and a fault's dump has a stack of its own.

use core::arch::{asm, global_asm};
use core::fmt::Arguments;
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering};

use super::cpu::{self, prefix};
use super::sclp;
use crate::wait_code;

const STACK_BYTES: usize = 32 * 1024;
const STACK_POINTER: usize = 15;

global_asm!(
    ".section .bss.dump_stack,\"aw\",@nobits",
    ".balign 8",
    "   .skip {stack_bytes}",
    "dump_stack:",
    "   .skip 160",
    ".section .text.dump,\"ax\"",
    ".macro fatal_handler name, new_psw",
    ".globl \\name",
    ".balign 8",
    "\\name:",
    "   stmg  %r0,%r15,{saved}",
    "   lghi  %r2,\\new_psw",
    "   larl  %r15,dump_stack",
    "   jg    {fault}",
    ".endm",
    "fatal_handler on_restart, {restart}",
    "fatal_handler on_supervisor_call, {supervisor_call}",
    "fatal_handler on_program_check, {program}",
    "fatal_handler on_machine_check, {machine_check}",
    stack_bytes = const STACK_BYTES,
    saved = const prefix::SAVED_REGISTERS,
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
}

fn doubleword(address: usize) -> u64 {
    u64::from_be_bytes(cpu::read_prefix(address))
}

extern "C" fn fault(new_psw: usize) -> ! {
    let old_psw = new_psw - prefix::OLD_PSW_DISTANCE;
    let psw = [doubleword(old_psw), doubleword(old_psw + 8)];
    let registers = core::array::from_fn(|number| doubleword(prefix::SAVED_REGISTERS + 8 * number));
    match new_psw {
        prefix::PROGRAM_NEW_PSW => {
            let code = u16::from_be_bytes(cpu::read_prefix(prefix::PROGRAM_CODE));
            // A function may store its registers, or probe a page ahead, before it moves the pointer.
            let overflowed = (registers[STACK_POINTER] as i64) < prefix::BYTES as i64;
            let name = if overflowed { "stack overflow" } else { exception_name(code) };
            let branch = doubleword(prefix::BREAKING_EVENT);
            let reason =
                format_args!("program check {code:04X}, {name}; last branch at {branch:X}");
            dump(reason, psw, registers)
        }
        prefix::MACHINE_CHECK_NEW_PSW => {
            let code = doubleword(prefix::MACHINE_CHECK_CODE);
            dump(format_args!("machine check {code:016X}"), psw, registers)
        }
        prefix::RESTART_NEW_PSW => dump(format_args!("restart by the operator"), psw, registers),
        _ => dump(format_args!("unexpected supervisor call"), psw, registers),
    }
}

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
    match info.location() {
        Some(place) => dump(format_args!("panic at {place}: {}", info.message()), psw, registers),
        None => dump(format_args!("panic: {}", info.message()), psw, registers),
    }
}

fn dump(reason: Arguments<'_>, psw: [u64; 2], registers: [u64; 16]) -> ! {
    static DUMPING: AtomicBool = AtomicBool::new(false);
    // A fault in the dump itself must not start another.
    if !DUMPING.swap(true, Ordering::Relaxed) {
        // SAFETY: whatever was using the console will never run again.
        unsafe { sclp::seize() };
        sclp::say(format_args!("CPSE0001T system error: {reason}"));
        sclp::say(format_args!("PSW     {:016X} {:016X}", psw[0], psw[1]));
        for (row, [a, b, c, d]) in registers.as_chunks().0.iter().enumerate() {
            let (first, last) = (row * 4, row * 4 + 3);
            sclp::say(format_args!("R{first:02}-R{last:02} {a:016X} {b:016X} {c:016X} {d:016X}"));
        }
    }
    cpu::disabled_wait(wait_code::CRASHED)
}
