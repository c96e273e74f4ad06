//! What each message costs in the codec and in the queue manager, without a client.

mod codec;
mod queue;

const BODY_BYTES: usize = 1024;

criterion::criterion_group!(benches, codec::benchmarks, queue::benchmarks);
criterion::criterion_main!(benches);
