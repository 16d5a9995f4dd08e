"""Structured logs on stderr, one line each: `log.info("registered", resource=name)`."""

import json
import logging
import re
import sys
import time
from typing import Any

_BARE = re.compile(r"[\w./:@+,-]+", re.ASCII)


class Logger:
    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)
        self._standing: dict[str, tuple[str, dict[str, object]]] = {}

    def debug(self, message: str, /, **fields: object) -> None:
        self._logger.debug(message, extra={"fields": fields})

    def info(self, message: str, /, **fields: object) -> None:
        self._logger.info(message, extra={"fields": fields})

    def warning(self, message: str, /, **fields: object) -> None:
        self._logger.warning(message, extra={"fields": fields})

    def error(self, message: str, /, **fields: object) -> None:
        self._logger.error(message, extra={"fields": fields})

    def exception(self, message: str, /, **fields: object) -> None:
        self._logger.exception(message, extra={"fields": fields})

    def standing(self, key: str, message: str | None, /, **fields: object) -> None:
        """Warns of a lasting state once, not on every retry. `None` says that it has ended."""
        if message is None:
            self._standing.pop(key, None)
        elif self._standing.get(key) != (message, fields):
            self._standing[key] = (message, fields)
            self.warning(message, **fields)


def get(name: str) -> Logger:
    return Logger(name)


class _Formatter(logging.Formatter):
    def __init__(self, service: str, as_json: bool) -> None:
        super().__init__()
        self._service, self._as_json = service, as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        entry: dict[str, Any] = {
            "time": f"{moment}.{int(record.msecs):03d}Z",
            "level": record.levelname.lower(),
            "service": self._service,
            "msg": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(entry, default=str)
        return " ".join(f"{key}={_quote(str(value))}" for key, value in entry.items())


def _quote(value: str) -> str:
    """Escaping keeps text from a pod or a device from forging a line or driving the terminal."""
    return value if _BARE.fullmatch(value) else json.dumps(value)


def configure(service: str, level: str, log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(service, log_format == "json"))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # At debug level these print credentials and every request.
    for noisy in ("kubernetes", "urllib3", "grpc", "asyncio"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
