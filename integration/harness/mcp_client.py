"""mcp_client.py SCENARIO FOLDER COMMAND...: uses `COMMAND mcp` through the official client. `mcp.rs` runs it."""

import asyncio
import base64
import json
import os
import re
import signal
import sys
import tarfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

FOLDER = Path(sys.argv[2])
FAKE_REMOTION = '#!/bin/sh\nmkdir -p out; for word; do case $word in *.mp4) echo v >"$word";; esac; done'
SCENE = """import React from 'react';
import {AbsoluteFill, Composition, random, staticFile, useCurrentFrame} from 'remotion';
const Scene = () => {
  const frame = useCurrentFrame();
  if (frame === 29) throw new Error('the last frame is broken');
  return <AbsoluteFill style={{background: frame < 15 ? 'red' : 'blue'}}><img src={staticFile('no logo.png')} /></AbsoluteFill>;
};
const Noise = () => <canvas width={1280} height={720} ref={(canvas) => {
  const picture = new ImageData(1280, 720);
  picture.data.forEach((_, index) => { picture.data[index] = index % 4 === 3 ? 255 : random(index) * 255; });
  canvas?.getContext('2d')?.putImageData(picture, 0, 0);
}} />;
export const Root = () => (
  <>
    <Composition id="Main" component={Scene} width={320} height={180} fps={30} durationInFrames={30} />
    <Composition id="Noise" component={Noise} width={1280} height={720} fps={30} durationInFrames={30} />
    <Composition id="Long" component={AbsoluteFill} width={320} height={180} fps={30} durationInFrames={90000} />
  </>
);
"""


def connect(*arguments):
    command = [*sys.argv[4:], "mcp", *map(str, arguments)]
    return Client(StdioServerParameters(command=sys.argv[3], args=command, env=dict(os.environ)))


def text_of(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


async def call(client, tool, fails=False, **arguments):
    """Waits for a job, as a model is told to."""
    result = await client.call_tool(tool, arguments)
    while job := re.search(r"still running .* as job (\d+)", text_of(result)):
        result = await client.call_tool("wait", {"job": int(job[1])})
    assert bool(result.is_error) == fails, result
    return result


async def text(client, tool, fails=False, **arguments):
    return (await call(client, tool, fails, **arguments)).content[0].text


async def tools():
    async with connect("--workspace-key", "mcp") as client:
        schemas = [tool.input_schema for tool in (await client.list_tools()).tools]
        assert all(isinstance(field["type"], str) for schema in schemas for field in schema["properties"].values())
        # After a slow start, the inventory comes with a result.
        told = client.instructions
        for _ in range(600):
            if "npm packages: sample." in told:
                break
            told += text_of(await call(client, "run_command", command="sleep 0.1"))
        assert "python3" in told and "ffmpeg" not in told, told

        failed = await text(client, "run_command", fails=True, command="echo why >&2; exit 3")
        assert "why" in failed and "exit status 3" in failed, failed
        assert "timed out" in await text(client, "run_command", fails=True, command="sleep 60", timeout_seconds=1)
        assert "`cmd`" in await text(client, "run_command", fails=True, cmd="true")

        long = await text(client, "run_command", command="seq 100000")
        assert len(long) < 31_000 and "/tmp/output-0.txt" in long
        rest = await text(client, "read_file", path="/tmp/output-0.txt", offset=50_000, limit=1)
        assert rest == "50000\n[The file has 100000 lines. Go on with offset 50001.]", rest

        await text(client, "write_file", path="notes/a.txt", content="one two three")
        edits = [text(client, "edit_file", path="notes/a.txt", old_text=word, new_text="é") for word in ("one", "two")]
        await asyncio.gather(*edits)
        assert await text(client, "list_files", path="notes") == "a.txt 11\n"
        assert "/workspace/notes/a.txt 11\n" in await text(client, "list_files", recursive=True)
        assert "folder" in await text(client, "read_file", fails=True, path="notes")
        assert "--output-folder" in await text(client, "render", fails=True, composition="Main")
        assert "--input-folder" in await text(client, "import_file", fails=True, source="/etc/passwd")

    async with connect("--workspace-key", "mcp", "--output-folder", FOLDER / "videos") as client:
        assert await text(client, "read_file", path="notes/a.txt") == "é é three"
        # The small image's `remotion` is replaced by one that writes its output file.
        await text(client, "write_file", path="node_modules/.bin/remotion", content=FAKE_REMOTION)
        (FOLDER / "videos/a.mp4").symlink_to(FOLDER / "outside.mp4")
        for name in ["../outside.mp4", str(FOLDER / "outside.mp4"), "a.sh", ".a.mp4"]:
            assert "file_name" in await text(client, "render", fails=True, composition="Main", file_name=name)
        assert "a-2.mp4" in await text(client, "render", composition="Main", file_name="a.mp4")
        assert (FOLDER / "videos/a-2.mp4").read_text() == "v\n" and not (FOLDER / "outside.mp4").exists()
        assert await text(client, "read_file", path="out/a.mp4") == "v\n"
        with tarfile.open(FOLDER / "videos/a-2-sources.tar.gz") as sources:
            assert "notes/a.txt" in sources.getnames() and "out/a.mp4" not in sources.getnames()


async def transfers():
    shared, other, saved = FOLDER / "shared", FOLDER / "other", FOLDER / "saved"
    for path, content in {
        "shared/clips/a b.txt": b"a",
        "shared/logo.png": b"\xff\xd8\xff",
        "other/logo.png": b"",
    }.items():
        (FOLDER / path).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / path).write_bytes(content)
    (FOLDER / "private").write_text("private")
    for link, target in {"clips/absolute": FOLDER / "private", "clips/relative": "../../private", "up": ".."}.items():
        (shared / link).symlink_to(target)
    (shared / "clips/inside").symlink_to("a b.txt")

    async with connect("--input-folder", shared, "--input-folder", other, "--output-folder", saved) as client:
        listing = await text(client, "list_input_files")
        assert f"{shared}/clips/\n" in listing and f"{other}/logo.png 0\n" in listing, listing
        assert "import_file" in await text(client, "read_file", fails=True, path=f"{shared}/logo.png")
        assert "import_file" not in await text(client, "read_file", fails=True, path="absent")
        assert "several" in await text(client, "import_file", fails=True, source="logo.png")
        await text(client, "import_file", source=f"{shared}/logo.png")
        assert (await call(client, "read_file", path="public/logo.png")).content[0].mime_type == "image/jpeg"

        assert (shared / "up/private").read_text() == (shared / "clips/relative").read_text() == "private"
        for source in [f"{FOLDER}/private", f"{shared}/../private", "../private", "up/private", "up", "clips/absolute"]:
            await text(client, "import_file", fails=True, source=source)
        await text(client, "list_input_files", fails=True, path="up")
        assert "Left out 2" in await text(client, "import_file", source="clips", path="media")
        assert await text(client, "list_files", path="media") == "a b.txt 1\ninside 1\n"

        for path in ["public/logo.png", "public/logo.png", "package.json", "media"]:
            await text(client, "export_file", path=path)
        assert sorted(os.listdir(saved)) == ["logo-2.png", "logo.png", "media.tar.gz", "package.json.exported"]
        with tarfile.open(saved / "media.tar.gz") as archive:
            assert archive.extractfile("media/a b.txt").read() == b"a"


async def jobs():
    async with connect("--max-call-time", "1s") as client:

        async def start(command):
            reply = text_of(await client.call_tool("run_command", {"command": command}))
            return int(re.search(r"as job (\d+)", reply)[1])

        async def wait_until(job, wanted):
            for _ in range(120):
                if wanted in (reply := text_of(await client.call_tool("wait", {"job": job}))):
                    return reply
            raise AssertionError(reply)

        finishing = await start("echo begun; until [ -e go ]; do sleep 0.1; done; echo finished")
        assert "still running" in await wait_until(finishing, "begun")
        await text(client, "write_file", path="go", content="")
        assert "still running" not in await wait_until(finishing, "finished")

        endless = await start("echo begun; sleep 9876")
        await wait_until(endless, "begun")
        is_running = "grep -qsa '987[6]' /proc/[0-9]*/cmdline"
        await text(client, "run_command", command=is_running)
        assert "cancelled" in await text(client, "cancel", job=endless)
        await text(client, "run_command", command=f"while {is_running}; do sleep 0.1; done", timeout_seconds=60)
        assert "no job" in await text(client, "wait", fails=True, job=endless)


async def killed():
    """The official client ends a server gently, so this speaks the protocol itself."""
    for delay in [0, 0.1, 0.5]:
        pipe = asyncio.subprocess.PIPE
        server = await asyncio.create_subprocess_exec(
            *sys.argv[3:], "mcp", "--workspace-key", "k", stdin=pipe, stdout=pipe
        )
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        write = {
            "name": "run_command",
            "arguments": {"command": f"echo {delay} >>notes; head -c 20M /dev/urandom >big"},
        }
        for number, (method, params) in enumerate([("initialize", hello), ("tools/call", write)]):
            server.stdin.write(
                json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()
            )
            server.stdin.write(b"\n")
            assert not json.loads(await server.stdout.readline())["result"].get("isError")
        server.send_signal(signal.SIGINT)
        await asyncio.sleep(delay)
        if server.returncode is None:
            server.kill()
        await server.wait()
    async with connect("--workspace-key", "k") as client:
        assert await text(client, "read_file", path="notes") == "0\n0.1\n0.5\n"


async def video():
    async with connect("--output-folder", FOLDER) as client:
        await text(client, "write_file", path="src/root.tsx", content=SCENE)
        looked = await call(client, "look", composition="Main", frames=[0, 29, 20])
        images = [base64.b64decode(block.data) for block in looked.content if block.type == "image"]
        assert len(set(images)) == 2 and all(image.startswith(b"\xff\xd8") for image in images), looked
        said = text_of(looked)
        assert "Frame 29 failed" in said and "the last frame is broken" in said and "public/no logo.png" in said, said
        assert "react-dom" not in said and "Bundling" not in said, said
        assert "Missing" in await text(client, "look", fails=True, composition="Missing", frames=[0])
        noise = await call(client, "look", composition="Noise", frames=list(range(8)), scale=1)
        assert sum(block.type == "image" for block in noise.content) == 8 and len(noise.model_dump_json()) < 1_000_000

        is_rendering = asyncio.Event()
        percents = []

        async def on_progress(percent, total, message):
            percents.append(percent)
            if message.startswith("Rendering"):
                is_rendering.set()

        draft = await call(client, "render", composition="Main", frames=[5, 19], scale=0.5)
        said = text_of(draft)
        assert re.search(r"Length: 0\.5\d s", said) and "h264, 160x90" in said and "public/no logo.png" in said, said
        with tarfile.open(FOLDER / "video-sources.tar.gz") as sources:
            assert "src/root.tsx" in sources.getnames() and "out" not in sources.getnames()
        assert ("is silent" in said or "no sound track" in said) and draft.content[-1].type == "image", said

        long = asyncio.create_task(client.call_tool("render", {"composition": "Long"}, progress_callback=on_progress))
        await asyncio.wait_for(is_rendering.wait(), 120)
        assert percents == sorted(set(percents)), percents
        is_running = "grep -qsa 'render.*[L]ong' /proc/[0-9]*/cmdline"
        await text(client, "run_command", command=is_running)
        long.cancel()
        await text(client, "run_command", command=f"while {is_running}; do sleep 0.1; done", timeout_seconds=30)
        assert [file.name for file in FOLDER.glob("*.mp4")] == ["video.mp4"]


async def product_video():
    """`clients/typescript/test/mcp.ts` takes the same steps, which are in `mcp_product_video.json`."""
    async with connect("--input-folder", FOLDER / "shared", "--output-folder", FOLDER / "saved") as client:
        for step in json.loads(Path(os.environ["STEPS"]).read_text()):
            started = time.monotonic()
            said = text_of(await call(client, step["tool"], step.get("fails", False), **step["arguments"]))
            assert step["tool"] != "render" or time.monotonic() - started > 120
            assert step["says"] in said, said
            print(said)


asyncio.run(globals()[sys.argv[1]]())
