//! Patterns of IP addresses: `192.0.2.7`, `192.0.*`, `192.*.2.1-9`, `2001:db8:*` or `10.0.0.0/8`.

use alloc::vec::Vec;
use core::net::IpAddr;
use core::ops::RangeInclusive;

/// The values allowed in each part: four for IPv4, eight for IPv6, and none for `*`.
#[derive(Debug, PartialEq, Eq)]
pub struct AddressPattern(Vec<RangeInclusive<u16>>);

impl AddressPattern {
    pub fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self(Vec::new()));
        }
        if let Some((address, bits)) = text.split_once('/') {
            return Self::subnet(address.parse().ok()?, Some(bits.parse().ok()?));
        }
        if let Ok(address) = text.parse::<IpAddr>() {
            return Self::subnet(address.to_canonical(), None);
        }
        let (separator, count, radix, most) =
            if text.contains(':') { (':', 8, 16, u16::MAX) } else { ('.', 4, 10, 255) };
        let number = |text| u16::from_str_radix(text, radix).ok().filter(|it| *it <= most);
        let part = |text| match (text, str::split_once(text, '-')) {
            ("*", _) => Some(0..=most),
            (_, Some((low, high))) => {
                Some(number(low)?..=number(high)?).filter(|it| !it.is_empty())
            }
            (_, None) => Some(number(text)?..=number(text)?),
        };
        let mut parts = text.split(separator).map(part).collect::<Option<Vec<_>>>()?;
        // A last star stands for all the rest.
        while parts.len() < count && text.ends_with('*') {
            parts.push(0..=most);
        }
        (parts.len() == count).then_some(Self(parts))
    }

    fn subnet(address: IpAddr, prefix_bits: Option<u32>) -> Option<Self> {
        let (parts, part_bits) = (parts_of(address), if address.is_ipv4() { 8 } else { 16 });
        let mut fixed_bits = prefix_bits.unwrap_or(part_bits * parts.len() as u32);
        let ranges = parts.iter().map(|part| {
            let free = ((1_u32 << part_bits.saturating_sub(fixed_bits)) - 1) as u16;
            fixed_bits = fixed_bits.saturating_sub(part_bits);
            part & !free..=part | free
        });
        let pattern = Self(ranges.collect());
        (fixed_bits == 0).then_some(pattern)
    }

    pub fn matches(&self, address: IpAddr) -> bool {
        let parts = parts_of(address.to_canonical());
        let agree = self.0.iter().zip(&parts).all(|(allowed, part)| allowed.contains(part));
        self.0.is_empty() || (self.0.len() == parts.len() && agree)
    }

    /// The more specific pattern has the lesser key: the narrower part wins, from the left.
    pub fn vagueness(&self) -> (bool, Vec<u16>) {
        (self.0.is_empty(), self.0.iter().map(|part| part.end() - part.start()).collect())
    }
}

fn parts_of(address: IpAddr) -> Vec<u16> {
    match address {
        IpAddr::V4(address) => address.octets().map(u16::from).into(),
        IpAddr::V6(address) => address.segments().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_its_addresses_and_no_others() {
        for (pattern, inside, outside) in [
            ("192.0.2.7", "::ffff:192.0.2.7", "192.0.2.70"),
            ("192.0.*", "192.0.2.7", "192.1.0.0"),
            ("192.*.2.1-9", "192.77.2.9", "192.77.2.10"),
            ("10.0.16.0/20", "10.0.31.255", "10.0.32.0"),
            ("*.*.*.*", "192.0.2.7", "::1"),
            ("::1", "::1", "127.0.0.1"),
            ("2001:DB8:*", "2001:db8::5", "2001:db9::5"),
            ("2001:db8::/33", "2001:db8:7fff::", "2001:db8:8000::"),
        ] {
            let parsed = AddressPattern::parse(pattern).unwrap();
            assert!(parsed.matches(inside.parse().unwrap()), "{pattern}");
            assert!(!parsed.matches(outside.parse().unwrap()), "{pattern}");
        }
    }

    #[test]
    fn what_would_match_nothing_is_refused() {
        for text in ["", "host.example", "1.2.3", "1.2.3.256", "1.2.3.9-1", "1.2.3.4/33", "1.2*"] {
            assert_eq!(AddressPattern::parse(text), None, "{text}");
        }
    }
}
