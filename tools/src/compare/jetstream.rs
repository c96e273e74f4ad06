//! A pipelined publisher and a pull consumer for NATS, which does not speak AMQP. They keep the
//! same windows as the AMQP client, and check the same things.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::{Duration, Instant};

use highbar_bench::Pattern;
use highbar_bench::drain::Times;
use highbar_tests::Report;
use serde_json::{Value, json};

use crate::client::Flow;

const BUFFER_BYTES: usize = 256 << 10;
const INBOX: &str = "_INBOX.compare";
const CONSUMER: &str = "reader";

pub struct Connection {
    input: BufReader<TcpStream>,
    output: BufWriter<TcpStream>,
    deadline: Instant,
    /// Of the last message: where to answer it, and its body.
    reply_to: String,
    body: Vec<u8>,
}

impl Connection {
    pub fn open(port: u16, time_limit: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(time_limit))?;
        stream.set_write_timeout(Some(time_limit))?;
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, stream.try_clone()?);
        let options = json!({"verbose": false, "headers": true, "no_responders": true});
        write!(output, "CONNECT {options}\r\nSUB {INBOX} 1\r\n")?;
        let input = BufReader::with_capacity(BUFFER_BYTES, stream);
        let deadline = Instant::now() + time_limit;
        Ok(Self { input, output, deadline, reply_to: String::new(), body: Vec::new() })
    }

    pub fn define(&mut self, queue: &str) -> io::Result<()> {
        let stream = json!({"name": queue, "storage": "file", "retention": "workqueue"});
        self.request(&format!("$JS.API.STREAM.CREATE.{queue}"), &stream)?;
        let settings = json!({"durable_name": CONSUMER, "ack_policy": "explicit"});
        let consumer = json!({"stream_name": queue, "config": settings});
        self.request(&format!("$JS.API.CONSUMER.DURABLE.CREATE.{queue}.{CONSUMER}"), &consumer)
    }

    pub fn send(&mut self, flow: &Flow<'_>, numbers: Range<u64>) -> io::Result<Report> {
        let (mut pattern, started) = (Pattern::new(flow.body_bytes as usize), Instant::now());
        let (mut unsent, mut unconfirmed) = (numbers.clone(), VecDeque::new());
        let mut latencies_ns = Vec::new();
        for _ in numbers.clone() {
            for number in unsent.by_ref().take(flow.window as usize - unconfirmed.len()) {
                unconfirmed.push_back(Instant::now());
                pattern.with_body(number, |body| self.publish(flow.queue, body))?;
            }
            self.await_answer()?;
            let sent = unconfirmed.pop_front().expect("an answer has a question");
            latencies_ns.push(sent.elapsed().as_nanos() as u64);
        }
        let elapsed_ns = started.elapsed().as_nanos() as u64;
        let Times { median_ns, p99_ns, .. } = Times::of(latencies_ns);
        Ok(Report { runs: vec![numbers], elapsed_ns, median_ns, p99_ns, ..Report::default() })
    }

    pub fn receive(&mut self, flow: &Flow<'_>, numbers: Range<u64>) -> io::Result<Report> {
        let (pattern, started) = (Pattern::new(flow.body_bytes as usize), Instant::now());
        let pull = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{CONSUMER}", flow.queue);
        let mut asked_until = numbers.start;
        for number in numbers.clone() {
            let batch = (number + flow.window).min(numbers.end) - asked_until;
            if asked_until - number <= flow.window / 2 && batch > 0 {
                self.publish(&pull, json!({"batch": batch}).to_string().as_bytes())?;
                asked_until += batch;
            }
            self.await_message()?;
            if !pattern.is_body(number, &self.body) {
                return Err(io::Error::other(format!("message {number} is missing or damaged")));
            }
            write!(self.output, "PUB {} 0\r\n\r\n", self.reply_to)?;
        }
        let elapsed_ns = started.elapsed().as_nanos() as u64;
        // Its answer shows that the acknowledgements have been read.
        self.request("$JS.API.INFO", &json!({}))?;
        Ok(Report { runs: vec![numbers], elapsed_ns, ..Report::default() })
    }

    fn request(&mut self, subject: &str, question: &Value) -> io::Result<()> {
        self.publish(subject, question.to_string().as_bytes())?;
        self.await_answer()
    }

    fn publish(&mut self, subject: &str, body: &[u8]) -> io::Result<()> {
        write!(self.output, "PUB {subject} {INBOX} {}\r\n", body.len())?;
        self.output.write_all(body)?;
        self.output.write_all(b"\r\n")
    }

    fn await_answer(&mut self) -> io::Result<()> {
        self.await_message()?;
        let answer = String::from_utf8_lossy(&self.body);
        if answer.contains("\"error\"") { Err(io::Error::other(answer)) } else { Ok(()) }
    }

    fn await_message(&mut self) -> io::Result<()> {
        let mut line = String::new();
        loop {
            if self.input.buffer().is_empty() {
                self.output.flush()?;
            }
            line.clear();
            if self.input.read_line(&mut line)? == 0 || Instant::now() > self.deadline {
                return Err(io::Error::other("the broker ended the run, or is out of time"));
            }
            let mut words = line.split_ascii_whitespace();
            match words.next() {
                Some("PING") => self.output.write_all(b"PONG\r\n")?,
                Some("INFO") => {}
                // Our messages have no headers, so one with them is a status such as 503.
                Some(verb @ ("MSG" | "HMSG")) => {
                    let bytes = words.next_back().and_then(|bytes| bytes.parse::<usize>().ok());
                    let bytes = bytes.ok_or_else(|| io::Error::other(line.clone()))?;
                    words.nth(2).unwrap_or("").clone_into(&mut self.reply_to);
                    self.body.resize(bytes, 0);
                    self.input.read_exact(&mut self.body)?;
                    self.input.read_exact(&mut [0; 2])?;
                    let status = || io::Error::other(String::from_utf8_lossy(&self.body).trim());
                    return if verb == "MSG" { Ok(()) } else { Err(status()) };
                }
                _ => return Err(io::Error::other(line)),
            }
        }
    }
}
