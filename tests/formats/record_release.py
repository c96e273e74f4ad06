#!/usr/bin/python3
"""Has a released binary store everything that a user can, and packs the files for the tests.

    tests/formats/record_release.py BINARY

It writes golden/release-VERSION.tar.gz, and never replaces one. Each folder in it is what one
function below leaves. tests/system/recovery/released.rs and tests/system/linux/nodes/released.rs open
them with today's binary.
"""

import atexit
import gzip
import io
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from proton import Delivery, Message
from proton.utils import BlockingConnection

PATIENCE_S = 30
# With no checkpoint but those that are asked for, the log holds all that follows the last one.
SMALL = [f"--set={it}" for it in ["MQM=8M", "LOG=1M", "VOLUME=6M", "MAXQ=64", "CKPTINT=3600s"]]
SECRET = "the secret that both sides of a test share"
# They name this machine's folders, or last only as long as a process.
LEFT_OUT = {"console.log", "node.log", "run"}
YEAR_2200_S = 7_258_118_400

DEFINITIONS = """
DEFINE QLOCAL(DEAD)
ALTER QMGR DEADQ(DEAD) DESCR('Caf\u00e9') MAXUMSGS(5000)
DEFINE QLOCAL(WIDE) MAXDEPTH(77) DEFPSIST(YES) BOTHRESH(9) MAXMEM(512) FULLPOL(FAIL)
DEFINE QLOCAL(NARROW) 64BIT(NO) DEFPSIST(NO) NOSHARE
DEFINE QLOCAL(FIFO) MSGDLVSQ(FIFO) DEFPRTY(2)
DEFINE QLOCAL(BACKLOG)
DEFINE QLOCAL(NUMBERED)
DEFINE QLOCAL(RICH)
DEFINE QLOCAL(FAILING) BOTHRESH(2)
DEFINE QLOCAL(COPIES)
DEFINE QLOCAL(KEPT) STREAMQ(COPIES) STRMQOS(MUSTDUP) CAPEXPRY(1) NPMCLASS(HIGH) CLUSTER(WEST)
DEFINE QLOCAL(PASSING) NPMCLASS(NORMAL)
DEFINE QALIAS('Orders/in') TARGET(WIDE)
DEFINE QMODEL(MODEL) DEFTYPE(PERMDYN)
DEFINE QLOCAL(INITQ)
DEFINE PROCESS(SERVE) APPLICID('serve') USERDATA('tea')
DEFINE QLOCAL(TRIGGERED) TRIGGER TRIGTYPE(DEPTH) TRIGDPTH(5) INITQ(INITQ) PROCESS(SERVE)
DEFINE QLOCAL(SPARE) USAGE(XMITQ)
DEFINE QLOCAL(SWUNG) USAGE(XMITQ)
SWING QLOCAL(SWUNG) TOQLOCAL(SPARE)
DEFINE USER('admin') PASSWORD('admin-s3cret') ROUNDS(1000) GROUPS('mqm')
DEFINE USER('orders') PASSWORD('forgotten') ROUNDS(1000) GROUPS('shop') DESCR('The till')
ALTER USER('orders') PASSWORD('orders-s3cret') ROUNDS(1000)
DEFINE USER('banned') PASSWORD('banned-s3cret') ROUNDS(1000) GROUPS('shop')
DEFINE USER('gone') PASSWORD('gone-s3cret') ROUNDS(1000) GROUPS('mqm')
DELETE USER('gone')
DEFINE USER('certified')
SET AUTHREC OBJTYPE(QMGR) GROUP('shop') AUTHADD(CONNECT)
SET AUTHREC OBJTYPE(QUEUE) PROFILE('N*') PRINCIPAL('orders') AUTHADD(PUT,BROWSE)
SET AUTHREC OBJTYPE(QUEUE) PROFILE(MODEL) PRINCIPAL('orders') AUTHADD(PUT)
DEFINE CHANNEL(APPS) CHLTYPE(SVRCONN) MCAUSER('orders') MAXINST(7)
DEFINE CHANNEL(SAFE) CHLTYPE(AMQP) SSLCIPH(ANY_TLS13) SSLPEER('CN=app*')
DEFINE CHANNEL(FENCED) CHLTYPE(AMQP)
DEFINE CHANNEL(HALTED) CHLTYPE(AMQP)
STOP CHANNEL(HALTED)
SET CHLAUTH('*') TYPE(BLOCKADDR) ADDRLIST('192.0.2.*')
SET CHLAUTH('*') TYPE(BLOCKUSER) USERLIST('banned')
SET CHLAUTH(FENCED) TYPE(ADDRESSMAP) ADDRESS('*') USERSRC(NOACCESS)
SET CHLAUTH(FENCED) TYPE(USERMAP) CLNTUSER('admin') USERSRC(MAP) MCAUSER('orders')
SET CHLAUTH(SAFE) TYPE(SSLPEERMAP) SSLPEER('CN=app1') USERSRC(MAP) MCAUSER('certified')
ZCTKA DEFINE BIG MQM-16M
"""


def highbar(*arguments: str, text: str = "", check: bool = True) -> str:
    done = subprocess.run(
        [BINARY, *arguments],
        input=text,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )
    if check and done.returncode != 0:
        sys.exit(f"highbar {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_for(text: str, read: Callable[[], str]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while text not in (last := read()):
        if time.monotonic() > deadline:
            sys.exit(f"{text} never came; the last was:\n{last}")
        time.sleep(0.1)


def spawn(folder: str, *arguments: str) -> subprocess.Popen[bytes]:
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/console.log", "wb") as log:
        process = subprocess.Popen(
            [BINARY, *arguments], cwd=folder, stdin=subprocess.PIPE, stdout=log, stderr=log
        )
    atexit.register(process.kill)
    return process


def host(number: int) -> str:
    return f"127.14.0.{number}"


class Server:
    def __init__(self, folder: str, number: int, *options: str, user: str = "") -> None:
        self.address = f"{host(number)}:5672"
        self.url = f"amqp://{self.address}"
        if user:
            self.sign_in(user)
        self.process = spawn(
            folder, "run", "--data=data", "--listen", self.address, *SMALL, *options
        )
        self.wait_for("PING QMGR", "One MQSC command read")

    def sign_in(self, user: str) -> None:
        self.url = f"amqp://{user}:{user}-s3cret@{self.address}"

    def mqsc(self, script: str, check: bool = True) -> str:
        return highbar("mqsc", "--url", self.url, text=script, check=check)

    def wait_for(self, command: str, text: str) -> None:
        wait_for(text, lambda: self.mqsc(command, check=False))

    def put(
        self,
        queue: str,
        numbers: Iterable[int],
        *options: str,
        padding: int = 0,
        check: bool = True,
    ) -> None:
        lines = "".join(f"{number}{'.' * padding}\n" for number in numbers)
        highbar("put", queue, "--url", self.url, *options, text=lines, check=check)

    def send(self, address: str, messages: Iterable[Message]) -> None:
        connection = BlockingConnection(self.url, timeout=PATIENCE_S)
        sender = connection.create_sender(address)
        for message in messages:
            sender.send(message)
        connection.close()

    def settle(self, queue: str, outcomes: list[int]) -> None:
        """Takes a message for each outcome. MODIFIED counts as a backout."""
        connection = BlockingConnection(self.url, timeout=PATIENCE_S)
        receiver = connection.create_receiver(queue, credit=0)
        for _ in outcomes:
            receiver.receive()
        for delivery, outcome in zip(receiver.fetcher.unsettled, outcomes):
            delivery.local.failed = outcome == Delivery.MODIFIED
            delivery.update(outcome)
            delivery.settle()
        connection.close()

    def end(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.process.send_signal(how)
        self.process.wait()


def numbered(numbers: Iterable[int]) -> list[Message]:
    return [Message(str(it), durable=True, properties={"highbar_sequence": it}) for it in numbers]


def fill(server: Server) -> None:
    """Some of each kind of thing is in a checkpoint, and some only in the log."""
    server.mqsc(DEFINITIONS)
    server.sign_in("admin")
    for queue in ["WIDE", "NARROW"]:
        server.put(queue, range(6))
        server.settle(queue, [Delivery.ACCEPTED, Delivery.MODIFIED])
    server.put("FAILING", range(3))
    server.settle("FAILING", [Delivery.REJECTED, Delivery.MODIFIED])
    server.put("KEPT", range(2))
    server.put("BACKLOG", range(2), padding=70_000)
    server.send("NUMBERED?producer=till", numbered([0, 1, 2]))
    server.mqsc("CHECKPOINT QMGR")

    for queue in ["WIDE", "NARROW"]:
        server.settle(queue, [Delivery.MODIFIED, Delivery.MODIFIED, Delivery.ACCEPTED])
        server.put(queue, range(6, 8))
        server.put(queue, [8], "--priority=9")
    server.settle("FAILING", [Delivery.MODIFIED])
    server.wait_for("DISPLAY QLOCAL(DEAD) CURDEPTH", "CURDEPTH(2)")
    server.put("FIFO", [0], "--priority=1")
    server.put("FIFO", [1], "--priority=8")
    server.put("BACKLOG", range(2, 4), padding=70_000)
    server.send("NUMBERED?producer=till", numbered([5]))
    rich = Message("th\u00e9", durable=True, id="id-1", correlation_id=b"\x00\xff", subject="order")
    rich.properties, rich.expiry_time = {"region": "EU"}, YEAR_2200_S
    server.send("RICH", [rich])
    server.sign_in("orders")
    server.send("NUMBERED?producer=till", numbered([100]))
    server.put("MODEL", [0])
    server.sign_in("admin")


def killed_and_its_files() -> None:
    server = Server("killed", 1, "--set=QMNAME=GOLDEN")
    fill(server)
    server.end()
    # A backup takes a checkpoint, and the killed volume is to have work in its log.
    subprocess.run(["cp", "-r", "killed", "stopped"], check=True)
    server = Server("stopped", 1, user="admin")
    os.mkdir("files")
    highbar("backup", "files/backup", "--url", server.url)
    for queue in ["WIDE", "DEAD", "RICH"]:
        highbar("unload", queue, f"files/{queue}.unloaded", "--url", server.url)
    server.end(signal.SIGTERM)


def separate_log() -> None:
    # LOGDIR must be absolute, and this one names no folder of this machine.
    server = Server("separate-log", 1, "--set=LOGDIR=/proc/self/cwd/log")
    server.mqsc("DEFINE QLOCAL(Q)")
    server.put("Q", range(5))
    server.mqsc("CHECKPOINT QMGR")
    server.put("Q", range(5, 10))
    server.end()


def full() -> None:
    """It has no room for a message or an object, not even one that a later release adds."""
    server = Server("full", 1, "--set=MAXQ=16")
    server.mqsc("".join(f"DEFINE QLOCAL(Q{number})\n" for number in range(16)), check=False)
    server.put("Q0", range(2000), padding=4000, check=False)
    server.put("Q1", range(20_000), check=False)
    for queue in ["Q0", "Q1"]:
        Path(f"full/{queue}.bodies").write_text(highbar("browse", queue, "--url", server.url))
    server.end()


def channel_in_doubt() -> None:
    """0 to 2 are settled. 3 to 5 have arrived, which the sender does not know. 6 to 8 have not."""
    near, far = Server("sender", 1, "--set=QMNAME=NEAR"), Server("receiver", 2, "--set=QMNAME=FAR")
    far.mqsc("""
        DEFINE QLOCAL(Q)
        DEFINE CHANNEL(OUT) CHLTYPE(RCVR)
        DEFINE USER('admin') PASSWORD('admin-s3cret') ROUNDS(1000) GROUPS('mqm')
        DEFINE USER('link') PASSWORD('link-s3cret') ROUNDS(1000)
        SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('link') AUTHADD(CONNECT)
        SET AUTHREC OBJTYPE(QUEUE) PROFILE(Q) PRINCIPAL('link') AUTHADD(PUT)""")
    far.sign_in("admin")
    near.mqsc(f"""
        DEFINE QLOCAL(X) USAGE(XMITQ)
        DEFINE QREMOTE(R) RNAME(Q) RQMNAME(FAR) XMITQ(X)
        DEFINE CHANNEL(OUT) CHLTYPE(SDR) CONNAME('{host(2)}(5672)') XMITQ(X) +
            USERID('link') PASSWORD('link-s3cret') BATCHSZ(7)
        START CHANNEL(OUT)""")
    near.put("R", range(3))
    near.wait_for("DISPLAY QLOCAL(X) CURDEPTH", "CURDEPTH(0)")
    far.process.send_signal(signal.SIGSTOP)
    near.put("R", range(3, 6))
    near.wait_for("DISPLAY CHSTATUS(OUT) ALL", "CURMSGS(3)")
    # The address applies from the next connection. Nothing listens there, wherever a test runs.
    near.mqsc(
        "ALTER QLOCAL(X) GET(DISABLED)\nALTER CHANNEL(OUT) CHLTYPE(SDR) CONNAME('127.14.0.2(1)')"
    )
    near.put("R", range(6, 9))
    near.process.send_signal(signal.SIGSTOP)
    far.process.send_signal(signal.SIGCONT)
    far.wait_for("DISPLAY QLOCAL(Q) CURDEPTH", "CURDEPTH(6)")
    near.end()
    far.end()


def killed_pair_and_its_recovery_site() -> None:
    Path("secret").write_text(SECRET)

    def half(folder: str, own: int, other: int, *more: str) -> Server:
        ha = [f"--ha-listen={host(own)}:5701", f"--ha-peer={host(other)}:5701", "--ha-mode=manual"]
        dr = [f"--dr-listen={host(own)}:6001", f"--dr-peer={host(3)}:6001"]
        secrets = ["--ha-secret-file=../secret", "--dr-secret-file=../secret"]
        return Server(folder, own, *ha, *dr, *secrets, *more)

    active, standby = half("active", 1, 2, "--ha-preferred"), half("standby", 2, 1)
    dr = [f"--dr-listen={host(3)}:6001", f"--dr-peer={host(1)}:6001,{host(2)}:6001"]
    recovery = Server("recovery", 3, *dr, "--dr-secret-file=../secret", "--dr-secondary")
    active.wait_for("DISPLAY HASTATUS", "HASTATUS(Normal)")
    active.wait_for("DISPLAY QMSTATUS", "STATUS(RUNNING)")
    active.mqsc("DEFINE QLOCAL(Q)")
    active.put("Q", range(5))
    active.mqsc("CHECKPOINT QMGR")
    active.put("Q", range(5, 10))
    recovery.wait_for("DISPLAY QLOCAL(Q) CURDEPTH", "CURDEPTH(10)")
    servers = [active, standby, recovery]
    # None may see another die.
    for server in servers:
        server.process.send_signal(signal.SIGSTOP)
    for server in servers:
        server.end()
    os.remove("secret")


def nodes() -> None:
    """A group with the pair QM, which was given no mode, and PLAIN, which has a script."""
    supervisors = [spawn(folder, "node", "--node=.") for folder in ["node-1", "node-2"]]
    for folder in ["node-1", "node-2"]:
        wait_for("is ready", Path(folder, "console.log").read_text)
    highbar("prepareha", "--node=node-1", "-s", SECRET, "-a", host(2), "--listen", host(1))
    highbar("crthagrp", "--node=node-2", "-s", SECRET, "-a", host(1), "--listen", host(2))
    highbar("crtmqm", "--node=node-1", "-sx", *SMALL, "QM")
    highbar("runmqsc", "--node=node-1", "QM", text="DEFINE QLOCAL(Q)")
    highbar("put", "Q", "--url", f"amqp://{host(1)}:5672", text="0\n1\n2\n")
    # With no REPLACE, as the manual has it, these fail at each start but the first.
    Path("script").write_text(
        "DEFINE USER('admin') PASSWORD('admin-s3cret') ROUNDS(1000) GROUPS('mqm')\n"
        "DEFINE QLOCAL(Q)\n"
    )
    highbar(
        "crtmqm",
        "--node=node-1",
        *SMALL,
        "-p",
        "5680",
        "--mqsc=script",
        "PLAIN",
        "--",
        "--set=MQM=4M",
    )
    highbar("strmqm", "--node=node-1", "PLAIN")
    highbar("put", "Q", "--url", f"amqp://admin:admin-s3cret@{host(1)}:5680", text="3\n4\n")
    os.remove("script")
    for supervisor in reversed(supervisors):
        supervisor.terminate()
        supervisor.wait()


def without_this_machine(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return None if Path(entry.name).name in LEFT_OUT else entry


def main() -> None:
    version = highbar("--version").split()[1]
    target = Path(__file__).resolve().parent / "golden" / f"release-{version}.tar.gz"
    if target.exists():
        sys.exit(f"{target} exists, and the files of a release never change")
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        killed_and_its_files()
        separate_log()
        full()
        channel_in_doubt()
        killed_pair_and_its_recovery_site()
        nodes()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for folder in sorted(os.listdir()):
                archive.add(folder, filter=without_this_machine)
    target.write_bytes(gzip.compress(packed.getvalue(), mtime=0))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    BINARY = os.path.abspath(sys.argv[1])
    main()
