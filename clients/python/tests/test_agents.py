"""Each framework's own agent and tools, with a scripted model. In TASK_IMAGE, the test in `/testbed` fails."""

import io
import os
from pathlib import Path

from agents import RunConfig, Runner
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.sandbox.snapshot import LocalSnapshotSpec
from agents.testing import ScriptedModel, assistant_message, function_call
from deepagents import create_deep_agent
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, python, text_editor
from inspect_ai.util import sandbox
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from sandbox_executor import Client, Sandbox
from sandbox_executor.deepagents import SandboxBackend
from sandbox_executor.inspect import Config
from sandbox_executor.openai_agents import SandboxClient

TASK = {"image": os.environ["TASK_IMAGE"], "writable": ["/testbed"]}
RUN_TEST = "cd /testbed && python3 -B test_calc.py"


def test_a_dozen_samples_use_inspects_everyday_tools(tmp_path):
    steps = [
        ("bash", {"command": "cat given made-by-setup >notes"}),
        ("python", {"code": "open('notes', 'a').write('python\\n')"}),
        ("text_editor", {"command": "str_replace", "path": "/testbed/calc.py", "old_str": "-", "new_str": "+"}),
        ("bash_session", {"action": "type_submit", "input": "KEPT=session"}),
        ("bash_session", {"action": "type_submit", "input": "echo $KEPT >>/testbed/notes"}),
    ]

    def next_step(messages, *_):
        done = sum(message.role == "tool" for message in messages)
        output = ModelOutput.from_content("scripted", "Done.")
        if done < len(steps):
            output = ModelOutput.for_tool_call("scripted", *steps[done])
        # Without a count of tokens, Inspect would download a tokenizer.
        output.usage = ModelUsage()
        return output

    @scorer(metrics=[accuracy()])
    def check():
        async def score(state, target):
            notes = await sandbox().read_file("notes")
            is_right = (await sandbox().exec(["sh", "-c", RUN_TEST])).success and notes == target.text
            return Score(value=CORRECT if is_right else INCORRECT, answer=notes)

        return score

    samples = [
        Sample(
            "Fix it",
            target=f"{n}\nsetup\npython\nsession\n",
            files={"given": f"{n}\n"},
            setup="echo setup >made-by-setup",
        )
        for n in range(12)
    ]
    tools = use_tools(bash(), python(), text_editor(), bash_session())
    task = Task(samples, solver=[tools, generate()], scorer=check(), sandbox=("sandbox-executor", Config(**TASK)))
    model = get_model("mockllm/model", custom_outputs=next_step)
    [log] = eval(task, model=model, log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error
    assert [message.error for sample in log.samples for message in sample.messages if message.role == "tool"] == [
        None
    ] * 60
    assert [(sample.error, sample.scores["check"].value) for sample in log.samples] == [(None, CORRECT)] * 12
    assert Client().sandboxes() == []


class ChatModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def test_a_deep_agent_prints_a_megabyte_and_fixes_the_test():
    steps = [
        ("execute", {"command": f"seq 200000; {RUN_TEST}"}),
        ("execute", {"command": "grep -rx 123456 ~/.deepagents/large_tool_results"}),
        ("edit_file", {"file_path": "/testbed/calc.py", "old_string": "-", "new_string": "+"}),
    ]
    calls = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call{n}"}])
        for n, (name, args) in enumerate(steps)
    ]
    with Sandbox.create(**TASK) as box:
        assert not box.exec(RUN_TEST).ok
        agent = create_deep_agent(
            model=ChatModel(messages=iter([*calls, AIMessage("Done.")])), backend=SandboxBackend(box)
        )
        messages = agent.invoke({"messages": [{"role": "user", "content": "Fix it"}]})["messages"]
        results = [message.text for message in messages if message.type == "tool"]
        assert len(results[0]) < 20_000 and "123456" in results[1]
        assert box.exec(RUN_TEST).ok


async def test_an_openai_agent_fixes_the_test():
    commands = [RUN_TEST, f"sh fix.sh && {RUN_TEST} && echo passes"]
    calls = [
        [function_call("exec_command", {"cmd": command}, call_id=f"call{n}")] for n, command in enumerate(commands)
    ]
    manifest = Manifest(entries={"fix.sh": File(content=b"sed -i s/-/+/ /testbed/calc.py")})
    agent = SandboxAgent(
        name="fixer", model=ScriptedModel([*calls, [assistant_message("Done.")]]), default_manifest=manifest
    )
    config = RunConfig(sandbox=SandboxRunConfig(client=SandboxClient(**TASK)), tracing_disabled=True)
    result = await Runner.run(agent, "Fix it", run_config=config)
    before, after = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    assert "AssertionError" in before and "passes" in after
    assert Client().sandboxes() == []


async def test_an_openai_session_is_restored_from_its_snapshot(tmp_path):
    client = SandboxClient()
    manifest = Manifest(entries={"passing[1]": File(content=b"given", ephemeral=True)})
    async with await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path), manifest=manifest) as session:
        await session.write(Path("notes/a"), io.BytesIO(b"kept"))
        await session.exec("rm src/index.ts; echo changed >'passing[1]'")
    assert Client().sandboxes() == []
    state = client.deserialize_session_state(client.serialize_session_state(session.state))
    async with await client.resume(state) as session:
        assert (await session.read(Path("notes/a"))).read() == b"kept"
        assert (await session.exec("cat passing*; ls src; ls node_modules")).stdout == b"givensample\n"


async def test_an_openai_session_with_a_key_keeps_its_edits_to_the_manifests_files():
    client = SandboxClient(workspace_key="openai")
    manifest = Manifest(entries={"draft": File(content=b"given")})
    async with await client.create(manifest=manifest) as session:
        await session.exec("printf edited >draft")
    assert not await session.running()
    async with await client.resume(session.state) as session:
        assert (await session.read(Path("draft"))).read() == b"edited"
