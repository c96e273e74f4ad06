//! Conversions for the time-of-day clock, which counts 4,096 units a microsecond from 1900.

const UNITS_PER_MS: u128 = 4_096_000;
const MS_FROM_1900_TO_1970: u64 = 2_208_988_800_000;

pub fn units_to_ns(units: u64) -> u64 {
    units / 512 * 125 + units % 512 * 125 / 512
}

/// Rounds up, so that a wait never ends before its deadline.
pub fn ns_to_units(ns: u64) -> u64 {
    ns.saturating_mul(512).div_ceil(125)
}

/// `extended` is what STORE CLOCK EXTENDED gives. Its leading epoch byte carries the clock past
/// September 2042, when the 64-bit value wraps.
pub fn unix_ms(extended: u128) -> u64 {
    (((extended >> 56) / UNITS_PER_MS) as u64).saturating_sub(MS_FROM_1900_TO_1970)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_clock_values_give_their_dates() {
        assert_eq!(unix_ms(0x7d91_048b_ca00_0000 << 56), 0);
        assert_eq!(unix_ms(0xb361_183f_4800_0000 << 56), 946_684_800_000);
        assert_eq!(unix_ms(1 << 120), 2_294_610_827_370);
        assert_eq!(unix_ms(0), 0);
    }

    #[test]
    fn a_wait_is_never_short() {
        assert_eq!(units_to_ns(4096), 1000);
        assert_eq!(units_to_ns(u64::MAX), 4_503_599_627_370_495_999);
        for ns in [0, 1, 124, 125, 999_999_999, 3_600_000_000_000] {
            assert_eq!(units_to_ns(ns_to_units(ns)), ns);
        }
    }
}
