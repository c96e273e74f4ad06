//! Generic names, as IBM MQ has them in authority profiles and in channel rules.

use alloc::vec::Vec;

use highbar_store::layout::definition::is_name;

/// A name that may have wildcards, with `**` only as a whole qualifier.
pub fn is_profile(text: &str) -> bool {
    let is_whole = |qualifier: &str| qualifier == "**" || !qualifier.contains("**");
    is_name(&text.replace(['*', '?'], "_")) && text.split('.').all(is_whole)
}

/// `*` stands for any characters, and `?` for one.
pub fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    matches_items(pattern, text, |it| *it == b'*', |wanted, it| wanted == it || *wanted == b'?')
}

/// A profile is matched a qualifier at a time, and the qualifier `**` stands for any number.
pub fn profile_matches(profile: &str, name: &str) -> bool {
    if !profile.contains(['*', '?']) {
        return profile == name;
    }
    let [profile, name] = [profile, name].map(|text| text.split('.').collect::<Vec<_>>());
    matches_items(&profile, &name, |it| *it == "**", |wanted, it| matches(wanted, it))
}

/// Only the latest wildcard is ever tried again, so the time is at most the product of the lengths.
fn matches_items<T>(
    pattern: &[T],
    items: &[T],
    is_wildcard: impl Fn(&T) -> bool,
    agree: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut wanted, mut next, mut retry) = (0, 0, None);
    while let Some(item) = items.get(next) {
        match (pattern.get(wanted), retry) {
            (Some(part), _) if is_wildcard(part) => {
                wanted += 1;
                retry = Some((wanted, next));
            }
            (Some(part), _) if agree(part, item) => (wanted, next) = (wanted + 1, next + 1),
            (_, Some((after_wildcard, taken))) => {
                (wanted, next) = (after_wildcard, taken + 1);
                retry = Some((wanted, next));
            }
            (_, None) => return false,
        }
    }
    pattern[wanted..].iter().all(is_wildcard)
}

/// Of two patterns that match one name, the more specific has the lesser key. They are compared
/// from the left: a plain character beats `?`, which beats `*`, which beats `**`.
pub fn vagueness(pattern: &str) -> impl Ord + use<> {
    const END: u8 = 1;
    let bytes = pattern.as_bytes();
    let ranks = bytes.iter().enumerate().map(|(index, byte)| match byte {
        b'*' if bytes.get(index + 1) == Some(&b'*') => 4,
        b'*' => 3,
        b'?' => 2,
        _ => 0,
    });
    (pattern.contains(['*', '?']), ranks.chain([END]).collect::<Vec<u8>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_matches_as_in_ibm_mq() {
        for (profile, matched, unmatched) in [
            ("AB.?D", "AB.CD", "AB.D"),
            ("ABC.*.JKL", "ABC.DEF.JKL", "ABC.DEF.GHI.JKL"),
            ("ABC.*.JKL", "ABC.GHI.JKL", "ABC.JKL"),
            ("ABC.DE*.JKL", "ABC.DE.JKL", "ABC.D.JKL"),
            ("DEV.**", "DEV", "DEVIL"),
            ("DEV.**", "DEV.A.B", "X.DEV.A"),
            ("**.ABC", "X.Y.ABC", "X.ABC.Y"),
            ("A.**.Z", "A.Z", "A.Z.Y"),
            ("*", "ONE", "ONE.TWO"),
            ("a", "a", "A"),
        ] {
            assert!(profile_matches(profile, matched), "{profile} {matched}");
            assert!(!profile_matches(profile, unmatched), "{profile} {unmatched}");
        }
    }

    #[test]
    fn the_leftmost_difference_decides_which_is_more_specific() {
        let in_order = ["A.BC", "A.BC.**", "A.B?", "A.B*", "A.*C", "A.*", "A.**", "*.BC", "**"];
        assert!(in_order.iter().all(|profile| profile_matches(profile, "A.BC")));
        assert!(in_order.is_sorted_by(|one, other| vagueness(one) < vagueness(other)));
    }
}
