"""The options that select the MQTT broker, the topics and the credentials."""

import argparse
import contextlib
import ipaddress
import logging
import os
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from streamrrcf.gateway.mqtt.connection import Login

logger = logging.getLogger(__name__)

PASSWORD_VARIABLE = "STREAMRRCF_MQTT_PASSWORD"

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_BROKER_OPTIONS = (
    *("topic", "publish", "status_topic", "client_id", "username", "password_file"),
    *("ca_file", "cert_file", "key_file"),
)


def add_broker_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("MQTT (needs the mqtt extra)").add_argument
    add("--broker", metavar="URL", help="mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS")
    add(
        "--topic",
        action="append",
        metavar="FILTER",
        help="read these topics, with + and # as wildcards, instead of standard input; repeatable",
    )
    add(
        "--publish",
        metavar="TOPIC",
        help="write results here instead of standard output; TOPIC/{key} gives each device its own",
    )
    add(
        "--status-topic",
        metavar="TOPIC",
        help="with --publish: retained 'online' or 'offline' (default: streamrrcf/status/TOPIC; "
        "an empty value disables it)",
    )
    add("--username", metavar="NAME")
    add(
        "--password-file",
        type=Path,
        metavar="FILE",
        help=f"a file that holds the password; or set {PASSWORD_VARIABLE}",
    )
    add("--ca-file", metavar="FILE", help="certificates to trust (default: the system's)")
    add("--cert-file", metavar="FILE", help="this client's certificate")
    add("--key-file", metavar="FILE", help="its private key, if that is a separate file")
    add("--client-id", metavar="ID", help="default: a random one, kept in the state directory")
    add("--mqtt-version", choices=["5", "3.1.1"], default="5", help="default: 5")


def read_login(args: argparse.Namespace) -> Login | None:
    """The login that the options describe, with an empty client id if they give none."""
    if args.broker is None:
        if names := [name for name in _BROKER_OPTIONS if getattr(args, name)]:
            raise ValueError(f"--{names[0].replace('_', '-')} needs --broker")
        return None
    if not (args.topic or args.publish):
        raise ValueError("--broker needs --topic, --publish or both")
    if args.status_topic and not args.publish:
        raise ValueError("--status-topic needs --publish")
    if "@" in args.broker:
        raise ValueError(
            "other users can see a command line, so --broker takes no credentials: "
            f"use --username with --password-file or {PASSWORD_VARIABLE}"
        )
    has_certificates = args.ca_file or args.cert_file or args.key_file
    implied_scheme = "" if "://" in args.broker else "mqtts://" if has_certificates else "mqtt://"
    url = urlsplit(implied_scheme + args.broker)
    if url.scheme not in _DEFAULT_PORTS or not url.hostname or url.path.strip("/"):
        raise ValueError(f"--broker must be mqtt://HOST:PORT or mqtts://..., not {args.broker!r}")
    if has_certificates and url.scheme == "mqtt":
        raise ValueError("certificates are for TLS: write --broker mqtts://...")
    is_resumable = bool(args.state or args.client_id)
    if args.mqtt_version != "5" and not is_resumable:
        raise ValueError("MQTT 3.1.1 sessions never expire: name one with --state or --client-id")
    password = _read_password(args)
    if password and url.scheme == "mqtt" and not _is_loopback(url.hostname):
        if implied_scheme:
            raise ValueError(
                f"the password would be sent unencrypted: write --broker mqtts://{args.broker} "
                f"for TLS, or mqtt://{args.broker} to accept that"
            )
        logger.warning("the password is sent unencrypted; mqtts:// would protect it")
    return Login(
        url.hostname,
        url.port or _DEFAULT_PORTS[url.scheme],
        args.client_id or "",
        is_resumable,
        args.mqtt_version,
        _create_tls_context(args) if url.scheme == "mqtts" else None,
        args.username,
        password,
    )


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _read_password(args: argparse.Namespace) -> str | None:
    if args.password_file is None:
        return None if args.username is None else os.environ.get(PASSWORD_VARIABLE)
    if args.username is None:
        raise ValueError("--password-file needs --username")
    text: str = args.password_file.read_text("utf-8-sig")
    return text.rstrip("\r\n")


def _create_tls_context(args: argparse.Namespace) -> ssl.SSLContext:
    if args.key_file and not args.cert_file:
        raise ValueError("--key-file needs --cert-file")
    try:
        context = ssl.create_default_context(cafile=args.ca_file)
        if args.cert_file:
            context.load_cert_chain(args.cert_file, args.key_file)
    except OSError as error:  # the ssl module does not name the file
        files = ", ".join(filter(None, (args.ca_file, args.cert_file, args.key_file)))
        raise ValueError(f"cannot use the TLS files {files}: {error}") from error
    return context
