#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (highbar_formats::targets::PREVIEW.check)(input);
});
