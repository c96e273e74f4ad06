//! The fuzz targets' checks, on seeded changes to their samples.

use std::panic::catch_unwind;

use highbar_formats::targets::{self, Target};
use highbar_sim::Random;

use crate::history::seeds;

fn mutate(samples: &[Vec<u8>], random: &mut Random) -> Vec<u8> {
    let mut input = samples[random.index(samples.len())].clone();
    for _ in 0..random.skewed(1..=6) {
        let at = random.index(input.len() + 1);
        let (insert, replaced) = match random.below(6) {
            0 => (Vec::new(), random.index(8)),
            1 => {
                let other = &samples[random.index(samples.len())];
                (other[random.index(other.len())..].iter().take(24).copied().collect(), 0)
            }
            2 => (vec![random.pick(&[0, 1, 0x7F, 0xFF])], 1),
            _ => (vec![random.any() as u8], 1),
        };
        input.splice(at..input.len().min(at + replaced), insert);
    }
    input
}

fn holds(Target { name, check, samples }: Target, usual_seeds: u64) {
    let (samples, mut verdicts) = (samples(), [0; 2]);
    assert!(samples.iter().filter(|sample| check(sample)).count() > 0, "no sample is valid");
    for seed in seeds(usual_seeds) {
        let input = mutate(&samples, &mut Random::new(seed));
        let valid = catch_unwind(|| check(&input));
        verdicts[usize::from(valid.unwrap_or_else(|_| panic!("{name}, seed {seed}")))] += 1;
    }
    assert!(!verdicts.contains(&0), "refused and accepted: {verdicts:?}");
}

#[test]
fn any_frame_is_decoded_or_refused() {
    holds(targets::AMQP_CODEC, 20_000);
}

#[test]
fn any_conversation_leaves_the_queue_manager_in_order() {
    holds(targets::AMQP_CONNECTION, 500);
}

#[test]
fn any_script_gets_a_printable_reply() {
    holds(targets::MQSC, 3000);
}

#[test]
fn any_ctka_file_is_refused_or_can_be_stored() {
    holds(targets::CTKA, 10_000);
}

#[test]
fn any_selector_is_matched_or_refused_with_a_position() {
    holds(targets::SELECTOR, 20_000);
}

#[test]
fn any_records_are_survived_by_ipl_and_every_tool() {
    holds(targets::VOLUME, 300);
}

#[test]
fn any_log_records_are_loaded_or_refused() {
    holds(targets::BACKUP, 300);
}

#[test]
fn any_http_request_is_framed_one_way_or_refused() {
    holds(targets::HTTP_REQUEST, 3000);
}

#[test]
fn any_message_can_be_shown_by_a_browse() {
    holds(targets::PREVIEW, 3000);
}
