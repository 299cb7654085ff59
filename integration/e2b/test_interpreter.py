"""E2B's own code interpreter package against the image of `image build --kind e2b`."""

import pytest
from e2b_code_interpreter import Sandbox, SandboxException, TimeoutException


@pytest.fixture
def sandbox():
    with Sandbox.create() as created:
        yield created


def test_code_has_state_contexts_variables_and_errors(sandbox):
    assert sandbox.run_code("x = 20; print(x)").logs.stdout == ["20\n"]
    assert sandbox.run_code("import os; x + int(os.environ['N'])", envs={"N": "22"}).text == "42"
    assert sandbox.run_code("'N' in os.environ").text == "False"
    other = sandbox.create_code_context(cwd="/tmp")
    assert sandbox.run_code("x", context=other).error.name == "NameError"
    assert sandbox.commands.run("whoami").stdout == "user\n"
    with pytest.raises(SandboxException, match="only Python"):
        sandbox.run_code("1", language="r")


def test_charts_and_tables_come_as_data(sandbox):
    [plot] = sandbox.run_code("import matplotlib.pyplot as plt; plt.bar(['a', 'b'], [1, 2]); plt.show()").results
    assert plot.png and [(bar.label, bar.value) for bar in plot.chart.elements] == [("a", 1), ("b", 2)]
    [table] = sandbox.run_code("import pandas; pandas.DataFrame({'n': [1, None]})").results
    assert table.data == {"n": [1, None]} and "<table" in table.html


def test_a_context_goes_on_after_a_timeout_a_pause_and_its_kernels_death(sandbox):
    sandbox.run_code("kept = 1")
    with pytest.raises(TimeoutException):
        sandbox.run_code("import time; time.sleep(600)", timeout=2)
    sandbox.pause()
    assert sandbox.connect().run_code("kept").text == "1"
    assert sandbox.run_code("import os; os._exit(1)").error.name == "DeadKernelError"
    assert sandbox.run_code("2").text == "2"


def test_code_that_misses_an_interrupt_gets_another_and_only_endless_code_loses_its_variables(sandbox):
    sandbox.run_code("import signal, time; kept = 1")
    with pytest.raises(TimeoutException):
        sandbox.run_code("try:\n  time.sleep(600)\nexcept KeyboardInterrupt:\n  time.sleep(600)", timeout=2)
    assert sandbox.run_code("kept").text == "1"
    with pytest.raises(TimeoutException):
        sandbox.run_code("signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)", timeout=2)
    assert sandbox.run_code("kept").error.name == "NameError"


def test_code_that_catches_its_interrupt_has_time_to_save(sandbox):
    sandbox.run_code("import time; saved = False")
    with pytest.raises(TimeoutException):
        sandbox.run_code("try:\n  time.sleep(600)\nfinally:\n  time.sleep(4)\n  saved = True", timeout=2)
    assert sandbox.run_code("saved").text == "True"
