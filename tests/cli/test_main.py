import argparse
import inspect
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import streamrrcf
from streamrrcf import StreamRRCF
from streamrrcf.cli import main
from streamrrcf.cli.console import log_compilation, log_to_stderr
from streamrrcf.cli.detector_options import add_detector_options, format_option, get_detector_params

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals or a pseudo-terminal")


def start_command(*arguments, **streams):
    return subprocess.Popen(
        [sys.executable, "-m", "streamrrcf", *map(str, arguments)],
        cwd=Path(streamrrcf.__file__).parent.parent,
        # A job in a shell's background ignores Ctrl-C, and so would its children.
        preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        if os.name == "posix"
        else None,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
    )


@pytest.fixture
def parser():
    parser = argparse.ArgumentParser()
    add_detector_options(parser)
    return parser


@pytest.fixture
def long_file(tmp_path):
    (tmp_path / "long.csv").write_text("flow\n" + "1.5\n2.5\n" * 3000)
    return tmp_path / "long.csv"


def test_every_parameter_has_an_option_with_help(parser):
    helps = {action.option_strings[0]: action.help for action in parser._actions}
    for name, parameter in inspect.signature(StreamRRCF).parameters.items():
        assert re.fullmatch(r"\S.+ \(default: .+\)", helps[format_option(name)]), name
        is_switch = isinstance(parameter.default, bool)
        arguments = (
            [format_option(name)] if is_switch else [f"{format_option(name)}={parameter.default}"]
        )
        assert get_detector_params(parser.parse_args(arguments)) == {
            name: is_switch or parameter.default
        }


def test_only_provided_options_become_parameters(parser):
    arguments = "--threshold 0.7 --no-protect-detector --direction a=down,b,c=up --direction d=both"
    assert get_detector_params(parser.parse_args(arguments.split())) == {
        "threshold": 0.7,
        "protect_detector": False,
        "direction": {"a": "down", "b,c": "up", "d": "both"},
    }


@pytest.mark.parametrize("arguments", ["--direction up --direction a=down", "--direction =up"])
def test_malformed_channel_settings_are_rejected(parser, arguments, capsys):
    with pytest.raises(SystemExit):
        parser.parse_args(arguments.split())
    assert "CHANNEL=VALUE" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("detect absent.csv", "absent.csv: No such file"), ("demo --window 0", "window must be")],
)
def test_error_is_one_line(arguments, message, capsys):
    StreamRRCF()  # whatever this compiles is not announced below
    assert main(arguments.split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith(f"streamrrcf: error: {message}")


def test_compilation_is_logged_once(capsys):
    with log_to_stderr(), log_compilation():
        numba.njit(lambda: 1)()
        numba.njit(lambda: 2)()
    assert capsys.readouterr().err.count("compiling") == 1


def test_pipe_input_uses_cached_kernels(long_file, capsys):
    assert main(["detect", str(long_file), "--seed=1"]) == 0
    out, err = start_command("detect", "-", "--seed=1", stdin=subprocess.PIPE).communicate(
        long_file.read_bytes()
    )
    assert out.decode() == capsys.readouterr().out
    assert b"compiling" not in err
    assert b"%|" not in err


@posix_only
@pytest.mark.parametrize("status", [130, 141])
def test_interrupted_run_has_no_traceback_and_saves_nothing(long_file, tmp_path, status):
    with start_command("detect", long_file, "--state", tmp_path / "state") as process:
        process.stdout.readline()
        if status == 130:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert all(line.startswith(b"streamrrcf: ") for line in process.stderr)
    assert process.returncode == status
    assert not (tmp_path / "state").exists()


@posix_only
def test_terminal_shows_progress(long_file):
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    out, _ = start_command("detect", long_file, stderr=terminal).communicate()
    terminal_output = os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert re.search(rb"scoring: +\d+%\|", terminal_output)
    assert len(out.splitlines()) == 6001
