"""ssh, rsync, git and bash: streams that cross fork, exec, stdio and sandboxes."""

import filecmp
import os
import pwd
import random

from harness import MIB, PEERS, Course, case, check, check_equal
from loads import BLOCK

from .runtimes import start_socat_echo

CARGO = BLOCK * 24


def start_sshd(trial):
    """Gives the options with which ssh and scp reach it."""
    port = trial.port()
    for name in ("host", "user"):
        trial.run(None, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", f"{name}.key")
    settings = f"""
        ListenAddress {trial.address}:{port}
        HostKey {trial.folder}/host.key
        AuthorizedKeysFile {trial.folder}/user.key.pub
        PidFile none
        StrictModes no
        PermitUserRC no
        Subsystem sftp internal-sftp
    """
    trial.serve("server", port, "sshd", "-De", "-f", trial.write("sshd.conf", settings))
    known = trial.write("known", "server " + (trial.folder / "host.key.pub").read_text())
    options = f"""
        Host server
        HostName {trial.address}
        HostKeyAlias server
        Port {port}
        User {pwd.getpwuid(os.geteuid()).pw_name}
        IdentityFile {trial.folder}/user.key
        UserKnownHostsFile {known}
        BatchMode yes
    """
    return "-F", trial.write("ssh.conf", options)


def check_copy(trial, original, copy):
    same = filecmp.cmp(trial.folder / original, trial.folder / copy, shallow=False)
    check(same, f"{copy} differs from {original}")


@case(stays=["escape", "no-peer"])
def ssh(trial):
    options = start_sshd(trial)
    echoed = trial.run("ssh", "ssh", *options, "server", "cat", feed=CARGO)
    check(echoed == CARGO, "ssh changed the bytes")
    trial.expect("ssh", 1, 2 * len(CARGO))
    trial.expect_reason("server", 1, "escape")


@case(stays=["escape", "no-peer"])
def scp(trial):
    options = start_sshd(trial)
    trial.write("cargo", CARGO)
    trial.run("scp", "scp", *options, "cargo", f"server:{trial.folder}/there")
    trial.run("scp", "scp", *options, f"server:{trial.folder}/there", "back")
    check_copy(trial, "cargo", "back")
    trial.expect("scp", 2, len(CARGO))
    trial.expect_reason("server", 2, "escape")


@case(stays=["fork", "sandbox", "no-peer"], course=Course.EITHER)
def rsync(trial):
    """As root the daemon enters a chroot and becomes nobody in mid-stream."""
    port = trial.port()
    module = trial.folder / "module"
    module.mkdir()
    module.chmod(0o777)
    settings = f"""
        use chroot = {"yes" if os.geteuid() == 0 else "no"}
        reverse lookup = no
        log file = /dev/stderr
        [module]
        path = {module}
        read only = no
    """
    daemon = ("--daemon", "--no-detach", "--config", trial.write("rsyncd.conf", settings))
    trial.serve("server", port, "rsync", *daemon, "--address", trial.address, "--port", port)
    remote = f"rsync://{trial.address}:{port}/module/cargo"
    trial.run("client", "rsync", trial.write("cargo", CARGO), remote)
    trial.run("client", "rsync", remote, "back")
    check_copy(trial, "cargo", "back")
    trial.expect("client", 2, len(CARGO))


@case(stays=["no-peer"])
def git(trial):
    port = trial.port()
    size = 8 * MIB
    trial.run(None, "git", "init", "-q", "origin")
    trial.write("origin/cargo", random.Random(2).randbytes(size))
    trial.run(None, "git", "-C", "origin", "add", "cargo")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    trial.run(None, "git", "-C", "origin", *author, "commit", "-qm", "Add the cargo")
    place = (f"--listen={trial.address}", f"--port={port}", f"--base-path={trial.folder}")
    trial.serve("server", port, "git", "daemon", "--export-all", *place)
    trial.run("client", "git", "clone", "-q", f"git://{trial.address}:{port}/origin", "copy")
    trial.run(None, "git", "-C", "copy", "fsck", "--strict")
    check_copy(trial, "origin/cargo", "copy/cargo")
    trial.expect("client", 1, size)


@case(stays=["escape", "no-peer"])
def bash_dev_tcp(trial):
    lines = 2000
    script = (PEERS / "dev_tcp.sh", trial.address, start_socat_echo(trial), lines)
    echoed = trial.text("client", "bash", *script)
    check_equal("the echoed lines", echoed, "\n".join(f"line {n}" for n in range(lines)))
    trial.expect("server", 1, len(echoed))
    trial.expect_reason("client", 1, "escape")
