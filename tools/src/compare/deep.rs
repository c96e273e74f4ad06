//! Backlogs that are not drained in order: searches, delays, groups, idle queues and survivors.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use highbar_tests::{MIB, Process, Report, highbar};

use crate::brokers::Instance;
use crate::client::{Flow, checked};
use crate::figures::*;
use crate::workloads::{BACKLOG_MQM, DEEP, PIPELINED, Turn, cpu_us_each, rate, seconds};

const SEARCHES: u64 = 200;
const MESSAGES_PER_GROUP: u64 = 3;
const GROUP_CONSUMERS: u64 = 4;
const PRIORITIES: u64 = 10;
const SURVIVES_ONE_IN: u64 = 200;
/// Delayed messages fall due this many plain fills from now, and then `DUE_MARGIN` later.
const FILLS_UNTIL_DUE: f64 = 2.5;
const DUE_MARGIN: Duration = Duration::from_secs(5);
const SPACE_WAIT: Duration = Duration::from_secs(60);
const SPACE_POLL: Duration = Duration::from_millis(200);
pub const SPACE_LEFT_MAX: f64 = 0.1;

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn peak_mib(broker: &Instance) -> f64 {
    broker.usage().resident_peak_bytes as f64 / MIB as f64
}

fn mqsc(broker: &Instance, script: String) -> Duration {
    let (mut command, started) = (highbar(), Instant::now());
    command.args(["mqsc", &format!("--url=amqp://127.0.0.1:{}", broker.port)]);
    Process::run(command, script).assert_success();
    started.elapsed()
}

fn scrape(broker: &Instance) -> Duration {
    let (started, mut page) = (Instant::now(), Vec::new());
    let mut stream = TcpStream::connect(("127.0.0.1", broker.web_port)).unwrap();
    let request = "GET /metrics HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n";
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut page)).unwrap();
    assert!(page.starts_with(b"HTTP/1.1 200"), "/metrics was refused");
    started.elapsed()
}

fn volume_mib(broker: &Instance) -> f64 {
    let blocks = fs::metadata(broker.folder().join("data/volume")).unwrap().blocks();
    (blocks * 512) as f64 / MIB as f64
}

impl Turn<'_> {
    fn start_deep(&mut self) -> Instance {
        self.use_own_client();
        self.start_warm(2, Some(BACKLOG_MQM))
    }

    /// Until a put to the second queue is confirmed: the first may have nothing to give yet.
    fn kill_and_restart(&self, broker: &mut Instance) -> Duration {
        broker.kill();
        let (started, second) = (broker.restart(), Flow { queue: "Q1", ..DEEP });
        drop(self.first_success(broker, |broker| self.client.load(broker, second).send(0..1)));
        started.elapsed()
    }

    /// Returns the reports of the fill and of the drain.
    fn plain_backlog(&mut self, messages: u64) -> [Report; 2] {
        let broker = self.start_deep();
        let reports = [
            self.client.put(&broker, DEEP, 0..messages),
            self.client.get(&broker, DEEP, 0..messages),
        ];
        self.record(PLAIN_PUT_RATE, rate(&reports[0]));
        self.record(PLAIN_GET_RATE, rate(&reports[1]));
        reports
    }

    /// Each search has a connection of its own, and a restart has left nothing in memory.
    pub fn searches(&mut self) {
        let (mut broker, messages) = (self.start_deep(), self.sizes.searched);
        let load = self.client.load(&broker, DEEP).with_ids();
        drop(checked(load.send(0..messages), 0..messages));
        mqsc(&broker, "CHECKPOINT QMGR".into());
        self.kill_and_restart(&mut broker);

        let searches = SEARCHES.min(messages);
        let buried = (0..searches).map(|index| index * (messages / searches)).collect();
        let replies = Vec::from_iter(messages..messages + searches);
        for (cpu, read, numbers) in
            [(BURIED_CPU, BURIED_READ, buried), (REPLY_CPU, REPLY_READ, replies)]
        {
            let before = broker.usage();
            for number in numbers {
                let one = number..number + 1;
                let getter = load.clone().selecting_id(number).start_receiving(1);
                if number >= messages {
                    drop(checked(load.send(one.clone()), one.clone()));
                }
                drop(checked(getter.finish(), one));
            }
            let after = broker.usage();
            self.record(cpu, cpu_us_each(before, after, searches));
            self.record(read, ((after.read_bytes - before.read_bytes) / searches) as f64 / 1024.0);
        }
    }

    /// Times at random are spread over as long as the plain drain took.
    pub fn delays(&mut self) {
        let messages = self.sizes.delayed;
        let [fill, drain] = self.plain_backlog(messages).map(|report| seconds(&report));
        for ([put, get, resident, restart], spread) in
            [(ONE_TIME, Duration::ZERO), (ANY_TIME, Duration::from_secs_f64(drain))]
        {
            let mut broker = self.start_deep();
            let due =
                SystemTime::now() + Duration::from_secs_f64(fill * FILLS_UNTIL_DUE) + DUE_MARGIN;
            let load = self.client.load(&broker, DEEP);
            let puts = load.clone().due(due, spread).send(0..messages);
            self.record(put, rate(&checked(puts, 0..messages)));
            let filled = peak_mib(&broker);
            self.record(resident, filled);
            let restarted = self.kill_and_restart(&mut broker);
            self.record(restart, milliseconds(restarted));

            thread::sleep(due.duration_since(SystemTime::now()).unwrap_or_default());
            let gets = checked(load.consumers(1).receive(messages), 0..messages);
            self.record(get, rate(&gets));
            self.figures.raise(&self.column, resident, peak_mib(&broker));
        }
    }

    pub fn groups(&mut self) {
        let messages = self.sizes.groups * MESSAGES_PER_GROUP;
        drop(self.plain_backlog(messages));
        let (mut broker, [put, get, resident, restart]) = (self.start_deep(), GROUPED);
        let load = self.client.load(&broker, DEEP);
        let puts = load.clone().groups(self.sizes.groups).send(0..messages);
        self.record(put, rate(&checked(puts, 0..messages)));
        self.record(resident, peak_mib(&broker));
        let restarted = self.kill_and_restart(&mut broker);
        self.record(restart, milliseconds(restarted));
        let gets = load.consumers(GROUP_CONSUMERS).receive(messages);
        self.record(get, rate(&checked(gets, 0..messages)));
        self.figures.raise(&self.column, resident, peak_mib(&broker));
    }

    pub fn idle_queues(&mut self) {
        let (mut broker, queues) = (self.start_deep(), self.sizes.idle_queues);
        let script = (0..queues).map(|index| format!("DEFINE QLOCAL(IDLE{index})\n")).collect();
        self.record(DEFINE_TIME, mqsc(&broker, script).as_secs_f64());
        let load = self.client.load(&broker, Flow { queue: "IDLE", ..DEEP });
        let all = 0..queues * PRIORITIES;
        self.record(PUT_RATE, rate(&checked(load.relayed_to(queues).send(all.clone()), all)));
        let display = mqsc(&broker, "DISPLAY QLOCAL(*) CURDEPTH".into());
        self.record(DISPLAY_TIME, milliseconds(display) * 1e3 / queues as f64);
        self.record(SCRAPE_TIME, milliseconds(scrape(&broker)) * 1e3 / queues as f64);
        self.record(RESIDENT, peak_mib(&broker));
        let restarted = self.kill_and_restart(&mut broker);
        self.record(IDLE_RESTART, milliseconds(restarted));
        self.figures.raise(&self.column, RESIDENT, peak_mib(&broker));
    }

    /// The log and the fixed file, which an empty volume has too, are not counted.
    pub fn survivors(&mut self) {
        self.use_own_client();
        let (broker, messages) = (self.start(1, Some(BACKLOG_MQM)), self.sizes.thinned);
        let (empty, load) = (volume_mib(&broker), self.client.load(&broker, PIPELINED));
        let puts = load.clone().marking_one_in(SURVIVES_ONE_IN).send(0..messages);
        drop(checked(puts, 0..messages));
        mqsc(&broker, "CHECKPOINT QMGR".into());
        let (full, survivors) = (volume_mib(&broker) - empty, messages.div_ceil(SURVIVES_ONE_IN));
        let taken = load.clone().selecting_unmarked().receive(messages - survivors);
        assert!(taken.count() == messages - survivors, "the others did not come: {}", taken.error);

        let (started, left) = (Instant::now(), || volume_mib(&broker) - empty);
        while left() > full * SPACE_LEFT_MAX && started.elapsed() < SPACE_WAIT {
            thread::sleep(SPACE_POLL);
        }
        self.record(SPACE_FULL, full);
        self.record(SPACE_LEFT, left());
        self.record(SPACE_TIME, started.elapsed().as_secs_f64());
        let expected = (0..messages).step_by(SURVIVES_ONE_IN as usize).map(|at| at..at + 1);
        assert!(load.drain().runs.into_iter().eq(expected), "the survivors are not as they were");
    }
}
