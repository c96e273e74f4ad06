//! What each message costs in the codec, in checksums and in the queue manager, without a client.

mod codec;
mod queue;
mod record;

const BODY_BYTES: usize = 1024;

criterion::criterion_group!(benches, codec::benchmarks, record::benchmarks, queue::benchmarks);
criterion::criterion_main!(benches);
