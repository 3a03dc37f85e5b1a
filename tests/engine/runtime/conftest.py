"""Hosts for multi-node tests: Linux namespaces on a bridge of their own, with no route to any other network."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_network
from pathlib import Path

import psutil
import pytest
from platformdirs import user_cache_path

TIMEOUT_SECONDS = 300
SUBNET = ip_network("10.213.0.0/24")
# PID 1 of a host. The kernel ends the host's other processes when it exits, which it does at the end of its input.
INIT_PROGRAM = "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); sys.stdin.read()"
UNSHARE_COMMAND = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]
USER_OPTIONS = ["--user", "--map-root-user"]


class Host:
    """The namespaces of the process `init`, with the home directory `home`."""

    def __init__(self, init, home):
        self.init, self.home, self.ip_address = init, home, None
        namespaces = ["--user", "--preserve-credentials", "--net", "--pid", "--mount"]
        self.prefix = ["nsenter", "--target", str(init.pid), *namespaces, "env", "--default-signal", f"-C{home}"]
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "XDG_CACHE_HOME": str(user_cache_path()),  # Compiled kernels.
            "RAY_worker_niceness": "0",  # So that other load on the machine does not starve the workers.
            "RAY_raylet_start_wait_time_s": "150",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
        }
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # Without it Ray queries cloud metadata addresses.

    @contextmanager
    def start_process(self, *command, **variables):
        """Run `command` during the block, for at most TIMEOUT_SECONDS."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        arguments = [*self.prefix, "timeout", "--foreground", str(TIMEOUT_SECONDS), *command]
        with subprocess.Popen(arguments, env=self.environment | variables, text=True, **pipes) as process:
            yield process

    def run_shell(self, script, check=True, **variables):
        # Files, because daemons would keep pipes open.
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            command, environment = [*self.prefix, "sh", "-ec", script], self.environment | variables
            completed = subprocess.run(command, env=environment, stdout=stdout, stderr=stderr, timeout=TIMEOUT_SECONDS)
            stdout.seek(0), stderr.seek(0)
            completed.stdout, completed.stderr = stdout.read(), stderr.read()
        assert not (check and completed.returncode), completed.stdout + completed.stderr
        return completed

    @contextmanager
    def pause_processes(self):
        """Suspend the daemons of this host."""
        with ExitStack() as stack:
            for process in self.init.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
                    stack.callback(process.resume)
            yield


@contextmanager
def start_host(command):
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(
            [*command, sys.executable, "-c", INIT_PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process,
    ):
        assert process.stdout.readline()
        yield Host(psutil.Process(process.pid).children(recursive=True)[-1], Path(home))


@pytest.fixture(scope="module")
def open_host():
    """A context manager for a new Host on the module's network. Its processes end with the block."""
    probe = "ip link add lan type bridge && ip link add port0 type veth peer name port1 && nsenter --version"
    command = [*UNSHARE_COMMAND, *USER_OPTIONS]
    try:
        subprocess.run([*command, "sh", "-c", probe], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"Cannot create network namespaces with unshare, nsenter and ip: {getattr(error, 'stderr', error)}")
    addresses = SUBNET.hosts()
    # Ray uses the head's temporary path on every node, and its socket paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as ray_directory, start_host(command) as switch:
        switch.run_shell("ip link add lan type bridge; ip link set lan up")
        enter_switch = ["nsenter", "--target", str(switch.init.pid), "--user", "--preserve-credentials", "--net"]

        @contextmanager
        def connect_host():
            with start_host([*enter_switch, *UNSHARE_COMMAND]) as host:
                host.ip_address, port = str(next(addresses)), f"port{host.init.pid}"
                link = f"ip link add {port} up master lan type veth peer name eth0 netns {host.init.pid}"
                subprocess.run([*enter_switch, *link.split()], check=True)
                host.run_shell(f"ip address add {host.ip_address}/24 dev eth0; ip link set eth0 up; ip link set lo up")
                assert [line.split()[0] for line in host.run_shell("ip route").stdout.splitlines()] == [str(SUBNET)]
                host.run_shell(f"mount -t tmpfs tmpfs {ray_directory}")
                host.environment["RAY_TMPDIR"] = ray_directory
                yield host

        yield connect_host
