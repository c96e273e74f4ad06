//! The brokers' patterns for names, as the generic profiles that the core can match.

use highbar_kernel::layout::definition::is_name;
use highbar_kernel::security::generic;

pub const NO_QUEUE_MATCHES: &str = "It matches no queue in the file, and cannot be a generic \
    name here; name its queues with --add-queue";
/// A word that only a wildcard matches, as XML cannot hold it.
pub const ANY_WORD: &str = "\u{4}";

#[derive(Clone, Copy)]
pub struct Syntax {
    pub delimiter: char,
    pub one_word: char,
    pub any_words: char,
}

pub struct Pattern {
    syntax: Syntax,
    text: String,
    profile: String,
}

impl Syntax {
    pub fn pattern(self, text: &str) -> Pattern {
        let mut profile = String::new();
        for character in text.chars() {
            if character == self.one_word {
                profile += "?*";
            } else if character == self.any_words {
                // Artemis reads `a#` as `a.#`.
                profile += if profile.is_empty() || profile.ends_with('.') { "**" } else { ".**" };
            } else {
                profile.push(self.plain(character));
            }
        }
        Pattern { syntax: self, text: text.into(), profile }
    }

    /// A pattern that matches only this name.
    pub fn literal(self, name: &str) -> Pattern {
        let profile = name.chars().map(|it| self.plain(it)).collect();
        Pattern { syntax: self, text: name.into(), profile }
    }

    /// What is special only to a profile becomes a character that XML cannot hold.
    fn plain(self, character: char) -> char {
        match character {
            _ if character == self.delimiter => '.',
            '.' => '\u{1}',
            '*' => '\u{2}',
            '?' => '\u{3}',
            other => other,
        }
    }
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        generic::profile_matches(&self.profile, &self.syntax.literal(name).profile)
    }

    pub fn matches_all(&self) -> bool {
        self.profile == "**"
    }

    pub fn has_any_words(&self) -> bool {
        self.profile.contains("**")
    }

    pub fn has_wildcards(&self) -> bool {
        self.profile.contains('*')
    }

    /// The same pattern as ONDEMAND and authority profiles take it, if they can.
    pub fn generic_name(&self) -> Option<&str> {
        let is_generic = self.syntax.delimiter == '.' && generic::is_profile(&self.profile);
        match self.has_wildcards() {
            _ if self.text.contains("::") => None,
            true => (is_generic || self.matches_all()).then_some(&self.profile),
            false => is_name(&self.text).then_some(&self.text),
        }
    }

    /// Whether it matches every name that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let words = || other.profile.split('.').map(|word| word.replace("?*", ANY_WORD));
        // More words than this pattern could match one by one.
        let many = vec![ANY_WORD; self.profile.len() + 1].join(".");
        let shortest: Vec<_> = words().filter(|word| word != "**").collect();
        let longest: Vec<_> = words().map(|word| word.replace("**", &many)).collect();
        [shortest, longest].iter().all(|it| generic::profile_matches(&self.profile, &it.join(".")))
    }

    /// False only if no name matches both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        fn agree<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
            let mut fixed = pairs.take_while(|(a, b)| !a.contains("**") && !b.contains("**"));
            fixed.all(|(a, b)| a == b || a.contains('*') || b.contains('*'))
        }
        let [own, other] =
            [self, other].map(|it| it.profile.split("::").next().unwrap_or_default().split('.'));
        agree(own.clone().zip(other.clone())) && agree(own.rev().zip(other.rev()))
    }

    /// Of two patterns that match one name, the one that is plain for longer has the lesser key.
    pub fn vagueness(&self) -> impl Ord + use<> {
        generic::vagueness(&self.profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_pattern_covers_another_or_only_overlaps_it() {
        let syntax = Syntax { delimiter: '.', one_word: '*', any_words: '#' };
        for (one, other, covers, overlaps) in [
            ("#", "a.*", true, true),
            ("a.#", "a.b.#", true, true),
            ("a.*", "a.#", false, true),
            ("a.*.#", "a.#", false, true),
            ("#.x", "a.#", false, true),
            ("a.#", "ab.#", false, false),
            ("#.x", "#.y", false, false),
        ] {
            let (wide, narrow) = (syntax.pattern(one), syntax.pattern(other));
            let found = (wide.covers(&narrow), wide.may_overlap(&narrow));
            assert_eq!(found, (covers, overlaps), "{one} {other}");
        }
    }

    #[test]
    fn wildcards_stand_for_words_in_the_brokers_own_syntax() {
        let usual = Syntax { delimiter: '.', one_word: '*', any_words: '#' };
        let slashes = Syntax { delimiter: '/', one_word: '+', any_words: '#' };
        for (syntax, pattern, matched, unmatched) in [
            (usual, "news.#", &["news", "news.eu", "news.eu.sport"][..], &["newsy", "a.news"][..]),
            (usual, "news#", &["news", "news.eu"], &["newsy"]),
            (usual, "news.*", &["news.eu"], &["news", "news.", "news.eu.sport"]),
            (usual, "a?", &["a?"], &["ab"]),
            (slashes, "a/+", &["a/b", "a/b.c"], &["a.b", "a/b/c"]),
            (slashes, "a/*", &["a/*"], &["a/b"]),
        ] {
            assert!(matched.iter().all(|it| syntax.pattern(pattern).matches(it)), "{pattern}");
            assert!(!unmatched.iter().any(|it| syntax.pattern(pattern).matches(it)), "{pattern}");
        }
    }
}
