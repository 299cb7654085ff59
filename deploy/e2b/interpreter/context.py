"""A context: one IPython kernel, which runs one piece of code at a time."""

import os
import queue
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.manager import KernelManager

HOME = "/home/user"
START_SECONDS = 60
POLL_SECONDS = 0.1
# An interrupt can be lost: after a pause, for example, the signal may go to another thread than the one that sleeps.
# So it is repeated.
MAX_INTERRUPTS = 2
# Code that has caught an interrupt gets this long to save its work.
INTERRUPT_INTERVAL_SECONDS = 10
# The clock runs on while a run is paused, so no more than this counts between two looks at it.
MAX_ROUND_SECONDS = 1
KERNEL_SETUP = Path(__file__).with_name("kernel_setup.py")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
FIELDS_OF_TYPES = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/x-table+json": "data",
    "application/x-chart+json": "chart",
}

Output = dict[str, Any]


class Refusal(Exception):
    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


class KernelDied(Exception):
    pass


class Kernel:
    def __init__(self, cwd: str) -> None:
        if not os.access(cwd, os.X_OK):
            raise Refusal(f"the sandbox's user can't enter {cwd}")
        # Sockets in a file system keep the kernel off the ports, which callers outside can reach.
        base = f"/tmp/.kernel-{uuid.uuid4().hex}"
        self.manager = KernelManager(transport="ipc", ip=base, connection_file=f"{base}.json")
        arguments = ["--HistoryManager.enabled=False", f"--InteractiveShellApp.exec_files={KERNEL_SETUP}"]
        self.manager.start_kernel(cwd=cwd, extra_arguments=arguments)
        self.client: BlockingKernelClient = self.manager.blocking_client()
        # By default, output would be dropped while a thousand messages wait for a slow caller.
        self.client.context.setsockopt(zmq.RCVHWM, 0)
        self.client.start_channels(hb=False, stdin=False)
        try:
            self.client.wait_for_ready(START_SECONDS)
        except RuntimeError as error:
            self.close()
            raise Refusal(f"the kernel did not start: {error}", HTTPStatus.INTERNAL_SERVER_ERROR) from error

    def run(self, code: str, *, silent: bool, has_left: Callable[[], bool]) -> Iterator[dict[str, Any]]:
        """Gives the kernel's messages about the code until it has ended, and interrupts it if the caller leaves."""
        request = self.client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        interrupts = 0
        seconds_to_next_interrupt = 0.0
        last_round_at = time.monotonic()
        while True:
            now = time.monotonic()
            seconds_to_next_interrupt -= min(now - last_round_at, MAX_ROUND_SECONDS)
            last_round_at = now
            if (interrupts > 0 or has_left()) and seconds_to_next_interrupt <= 0:
                if interrupts == MAX_INTERRUPTS:
                    raise KernelDied
                interrupts += 1
                seconds_to_next_interrupt = INTERRUPT_INTERVAL_SECONDS
                self.manager.interrupt_kernel()
            try:
                message = self.client.get_iopub_msg(timeout=POLL_SECONDS)
            except queue.Empty:
                if not self.manager.is_alive():
                    raise KernelDied from None
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            if interrupts == 0:
                yield message
        while self.client.shell_channel.msg_ready():
            self.client.get_shell_msg()

    def run_silently(self, code: str) -> None:
        list(self.run(code, silent=True, has_left=lambda: False))

    def kill(self) -> None:
        """Unlike the other methods, this one may be called while code runs."""
        process = getattr(self.manager.provisioner, "process", None)
        if process:
            process.kill()

    def close(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


class Context:
    def __init__(self, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.cwd = cwd
        self._kernel: Kernel | None = None
        self._turn = threading.Lock()
        self._has_untold_death = False

    def restart(self) -> None:
        self.stop()
        with self._turn:
            self._kernel = self._kernel or Kernel(self.cwd)

    def stop(self) -> None:
        if kernel := self._kernel:
            kernel.kill()
        with self._turn:
            self._close_kernel()

    def execute(
        self, code: str, variables: dict[str, str], send: Callable[[Output], None], has_left: Callable[[], bool]
    ) -> None:
        with self._turn:
            if has_left():
                return
            if self._has_untold_death:
                self._has_untold_death = False
                text = "Earlier code went on after its interrupt, so the kernel was replaced and its variables are gone.\n"
                send({"type": "stderr", "text": text, "timestamp": time.time_ns()})
            try:
                self._kernel = self._kernel or Kernel(self.cwd)
                self._execute_in(self._kernel, code, variables, send, has_left)
            except Refusal as refusal:
                send(error_output("KernelStartError", str(refusal)))
            except KernelDied:
                self._close_kernel()
                self._has_untold_death = has_left()
                cause = "it was restarted, has exited or has run out of memory, so its variables are gone"
                send(error_output("DeadKernelError", f"the kernel has died: {cause}"))

    @staticmethod
    def _execute_in(
        kernel: Kernel,
        code: str,
        variables: dict[str, str],
        send: Callable[[Output], None],
        has_left: Callable[[], bool],
    ) -> None:
        if variables:
            kernel.run_silently(f"get_ipython().set_passing_variables({variables!r})")
        for message in kernel.run(code, silent=False, has_left=has_left):
            if output := output_of(message["msg_type"], message["content"]):
                try:
                    send(output)
                except ConnectionError:
                    # The next round sees that the caller has left, and interrupts the code.
                    continue
        if variables:
            kernel.run_silently("get_ipython().restore_variables()")

    def _close_kernel(self) -> None:
        if self._kernel:
            self._kernel.close()
        self._kernel = None


def error_output(name: str, value: str, traceback: str = "") -> Output:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def output_of(kind: str, content: dict[str, Any]) -> Output | None:
    match kind:
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "error":
            return error_output(content["ename"], content["evalue"], COLOUR.sub("", "\n".join(content["traceback"])))
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "execute_result" | "display_data":
            data = dict(content["data"])
            known = {field: data.pop(name) for name, field in FIELDS_OF_TYPES.items() if name in data}
            return {"type": "result", **known, "extra": data, "is_main_result": kind == "execute_result"}
    return None
