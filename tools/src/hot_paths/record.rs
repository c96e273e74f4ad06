//! What every record costs on its way to the disk and back.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use highbar_kernel::layout::{self, RECORD_BYTES, RecordId};

const VOLUME_ID: u64 = 1;

pub fn benchmarks(criterion: &mut Criterion) {
    let mut record = [7; RECORD_BYTES];
    let mut group = criterion.benchmark_group("record");
    group.throughput(Throughput::Bytes(RECORD_BYTES as u64));
    group.bench_function("seal 4 KB with its checksum", |bencher| {
        bencher.iter(|| layout::seal(black_box(&mut record), RecordId::PAGE, VOLUME_ID));
    });
    layout::seal(&mut record, RecordId::PAGE, VOLUME_ID);
    group.bench_function("check 4 KB", |bencher| {
        bencher.iter(|| layout::check(black_box(&record), RecordId::PAGE, VOLUME_ID).unwrap());
    });
}
