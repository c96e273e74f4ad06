//! `highbar node`: answers commands on a socket in the node's folder, until it is told to stop.

mod manager;
mod node;
mod partner;
mod separate_log;

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use highbar_linux::{Volume, VolumeError, lock};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::folder::Folder;
use super::protocol::{MESSAGE_BYTES_MAX, Request, answer, decode_request, encode_answer};
use super::session::RETRY_PAUSE;
use crate::log_format::log;
use node::Node;

const COMMANDS_AT_ONCE_MAX: usize = 256;
const COMMAND_PATIENCE: Duration = Duration::from_secs(60);

pub fn run(folder: Folder) -> Result<()> {
    folder.create()?;
    // The core's link runs on a machine, and a machine has a volume. This one stays empty.
    let lock = match Volume::open_or_create(&folder.run()) {
        Err(VolumeError::InUse(_)) => bail!("the node {:?} is running already", folder.root),
        lock => lock?,
    };
    let (mut stop_signals, stopper) = UnixStream::pair()?;
    for signal in [SIGTERM, SIGINT] {
        signal_hook::low_level::pipe::register(signal, stopper.try_clone()?)?;
    }
    let node = Node::open(folder.clone(), lock)?;
    let listener = folder.with_socket(|path| {
        let _ = fs::remove_file(path);
        UnixListener::bind(path)
    });
    let listener = listener.with_context(|| format!("cannot listen in {:?}", folder.run()))?;
    node.resume_work();
    log(id!("NODE0001I"), format_args!("the node {:?} is ready", folder.root));
    let (serving, stopper) = (node.clone(), Arc::new(stopper));
    thread::Builder::new().spawn(move || accept(&listener, &serving, &stopper))?;
    stop_signals.read_exact(&mut [0])?;
    node.stop();
    log(id!("NODE0002I"), "the node has stopped");
    Ok(())
}

fn accept(listener: &UnixListener, node: &Arc<Node>, stopper: &Arc<UnixStream>) {
    loop {
        // Each command's thread has a clone.
        let has_room = Arc::strong_count(stopper) <= COMMANDS_AT_ONCE_MAX;
        let Some(Ok((stream, _))) = has_room.then(|| listener.accept()) else {
            thread::sleep(RETRY_PAUSE);
            continue;
        };
        let (node, stopper) = (node.clone(), stopper.clone());
        // Its command sees that there is no answer.
        let _ = thread::Builder::new().spawn(move || serve(&stream, &node, &stopper));
    }
}

fn serve(mut stream: &UnixStream, node: &Arc<Node>, mut stopper: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(COMMAND_PATIENCE))?;
    stream.set_write_timeout(Some(COMMAND_PATIENCE))?;
    let mut bytes = Vec::new();
    stream.take(MESSAGE_BYTES_MAX as u64).read_to_end(&mut bytes)?;
    match decode_request::<Request>(&bytes) {
        Ok(Request::Stop) => {
            stream.write_all(&encode_answer(answer(())))?;
            stopper.write_all(&[0])
        }
        request => stream.write_all(&encode_answer(request.and_then(|it| node.serve(it)))),
    }
}
