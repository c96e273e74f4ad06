//! Finds a failed function's callers from the image's unwind tables, without the heap.

use core::ptr;

use gimli::{
    BaseAddresses, BigEndian, CfaRule, EhFrame, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use super::protection;

const RETURN_ADDRESS: usize = 14;
pub const STACK_POINTER: usize = 15;
/// The canonical frame address is this far above the caller's stack pointer.
const SAVE_AREA_BYTES: u64 = 160;
const INSTRUCTION_BYTES_MIN: u64 = 2;

struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

#[derive(Clone, Copy)]
pub struct StackFrame {
    /// Within the instruction that failed, or that made the call.
    pub address: u64,
    pub registers: [u64; 16],
}

/// This frame and then its callers. A damaged stack may make them endless.
pub fn walk(failed: StackFrame, tables: &[u8]) -> impl Iterator<Item = u64> {
    // Assembly routines have no tables and no frame, and a wild branch has made none yet.
    let first_caller = failed.caller(tables).or_else(|| StackFrame::returned_to(failed.registers));
    let callers = core::iter::successors(first_caller, |frame| frame.caller(tables));
    [failed].into_iter().chain(callers).map(|frame| frame.address)
}

fn stacked(address: u64) -> Option<u64> {
    let is_sound = protection::stack().contains(&address) && address.is_multiple_of(8);
    // SAFETY: the stack always exists, and the code that owned this part will never run again.
    is_sound
        .then(|| unsafe { ptr::with_exposed_provenance::<u64>(address as usize).read_volatile() })
}

impl StackFrame {
    fn returned_to(registers: [u64; 16]) -> Option<Self> {
        let address = registers[RETURN_ADDRESS].checked_sub(INSTRUCTION_BYTES_MIN)?;
        Some(Self { address, registers })
    }

    fn caller(&self, tables: &[u8]) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame(tables.as_ptr().addr() as u64);
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = EhFrame::new(tables, BigEndian)
            .unwind_info_for_address(&bases, &mut context, self.address, EhFrame::cie_from_offset)
            .ok()?;
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let canonical = self.registers.get(usize::from(register.0))?.checked_add_signed(offset)?;
        let mut registers = self.registers;
        for (number, value) in (0..).zip(&mut registers) {
            if let Some(RegisterRule::Offset(offset)) = row.register(Register(number)) {
                *value = stacked(canonical.checked_add_signed(offset)?)?;
            }
        }
        registers[STACK_POINTER] = canonical.checked_sub(SAVE_AREA_BYTES)?;
        Self::returned_to(registers)
    }
}
