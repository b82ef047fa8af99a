"""The listening socket: a thread per connection, all sharing the loaded pipelines."""

import gc
import ipaddress
import itertools
import signal
import socket
import socketserver
import threading
from typing import Any

import torch

from lggs_core.errors import LggsError
from lggs_core.heap import return_freed_memory
from pipelines.online.connection import Connection, log
from pipelines.online.service import Service


class Server(socketserver.ThreadingTCPServer):
    """`serve_forever` runs it. After `shutdown`, `server_close` waits for the running scans."""

    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, service: Service, host: str = "127.0.0.1", port: int = 9002) -> None:
        self._service = service
        self._numbers = itertools.count(1)
        self._n_threads = torch.get_num_threads()
        if not host:  # an unset shell variable must not mean every interface
            raise LggsError("the host is empty; 0.0.0.0 listens on every interface")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), socketserver.BaseRequestHandler)
        except OSError as error:
            raise LggsError(f"cannot listen on {host}:{port}: {error.strerror}") from None

    @property
    def port(self) -> int:
        return self.socket.getsockname()[1]

    def serve_until_signalled(self) -> None:
        """SIGTERM or Ctrl-C lets the running scans finish; a second one ends the process at once."""
        signals = (signal.SIGTERM, signal.SIGINT)

        def stop(*_: object) -> None:
            for number in signals:
                signal.signal(number, signal.SIG_DFL)
            threading.Thread(target=self.shutdown).start()  # it waits for the loop that this interrupts

        for number in signals:
            signal.signal(number, stop)
        host = self.socket.getsockname()[0]
        log.info("listening on %s:%d with %s", host, self.port, ", ".join(self._service.catalogue.names))
        if not ipaddress.ip_address(host).is_loopback:
            log.warning("MRD has no authentication or encryption: admit only the scanner to this port")
        with self:
            self.serve_forever(0.1)
            self.socket.close()
            log.info("stopping once the running scans have finished")

    def finish_request(self, request: Any, client_address: Any) -> None:
        # A new thread inherits the count that any thread set last, which is 1 while another scan is in
        # `stream_planes`. It does so on first use, so that use must come before the correction.
        torch.get_num_threads()
        torch.set_num_threads(self._n_threads)
        label, capacity = f"connection {next(self._numbers)} from {client_address[0]}", self._service.capacity
        connection = Connection(request, self._service.limits, label, is_memory_full=capacity.is_full)
        with capacity.connected(connection), connection.closing():
            self._service.serve_client(connection)
        if connection.has_failed:  # an error leaves k-space in reference cycles
            gc.collect()
        return_freed_memory()  # glibc keeps what each thread has freed

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.error("%s: the connection could not be set up", client_address[0])
