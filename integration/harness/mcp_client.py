"""mcp_client.py SCENARIO FOLDER COMMAND...: uses `COMMAND mcp` through the official client. `mcp.rs` runs it."""

import asyncio
import base64
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

FOLDER = Path(sys.argv[2])
FAKE_REMOTION = '#!/bin/sh\nfor word; do case $word in *.mp4) echo v >"$word";; esac; done'
SCENE = """import React from 'react';
import {AbsoluteFill, Composition, useCurrentFrame} from 'remotion';
const Scene = () => <AbsoluteFill style={{background: useCurrentFrame() < 15 ? 'red' : 'blue'}} />;
export const Root = () => (
  <>
    <Composition id="Main" component={Scene} width={320} height={180} fps={30} durationInFrames={30} />
    <Composition id="Long" component={Scene} width={320} height={180} fps={30} durationInFrames={90000} />
  </>
);
"""


def connect(*arguments):
    return Client(
        StdioServerParameters(command=sys.argv[3], args=[*sys.argv[4:], "mcp", *arguments], env=dict(os.environ))
    )


async def text(client, tool, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert bool(result.is_error) == fails, result
    return result.content[0].text


async def tools():
    async with connect("--workspace-key", "mcp") as client:
        assert len((await client.list_tools()).tools) == 7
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

    async with connect("--workspace-key", "mcp", "--output-folder", str(FOLDER / "videos")) as client:
        assert await text(client, "read_file", path="notes/a.txt") == "é é three"
        # The small image's `remotion` is replaced by one that writes its output file.
        await text(client, "write_file", path="node_modules/.bin/remotion", content=FAKE_REMOTION)
        (FOLDER / "videos/a.mp4").symlink_to(FOLDER / "outside.mp4")
        for name in ["../outside.mp4", str(FOLDER / "outside.mp4"), "a.sh", ".a.mp4"]:
            assert "file_name" in await text(client, "render", fails=True, composition="Main", file_name=name)
        assert "a-2.mp4" in await text(client, "render", composition="Main", file_name="a.mp4")
        assert (FOLDER / "videos/a-2.mp4").read_text() == "v\n" and not (FOLDER / "outside.mp4").exists()


async def video():
    async with connect("--output-folder", str(FOLDER)) as client:
        await text(client, "write_file", path="src/root.tsx", content=SCENE)
        looked = await client.call_tool("look", {"composition": "Main", "frames": [0, 20]})
        assert [block.type for block in looked.content] == ["text", "image"] * 2, looked
        for index, image in enumerate(looked.content[1::2]):
            (FOLDER / f"{index}.png").write_bytes(base64.b64decode(image.data))
        assert "Missing" in await text(client, "look", fails=True, composition="Missing", frames=[0])

        is_rendering = asyncio.Event()
        percents = []

        async def on_progress(percent, total, message):
            percents.append(percent)
            if message.startswith("Rendering"):
                is_rendering.set()

        rendered = await client.call_tool("render", {"composition": "Main"}, progress_callback=on_progress)
        assert not rendered.is_error and len(percents) > 1 and percents == sorted(set(percents)), (rendered, percents)

        is_rendering.clear()
        long = asyncio.create_task(client.call_tool("render", {"composition": "Long"}, progress_callback=on_progress))
        await asyncio.wait_for(is_rendering.wait(), 120)
        is_running = "grep -qsa 'render.*[L]ong' /proc/[0-9]*/cmdline"
        await text(client, "run_command", command=is_running)
        long.cancel()
        await text(client, "run_command", command=f"while {is_running}; do sleep 0.1; done", timeout_seconds=30)
        assert [file.name for file in FOLDER.glob("*.mp4")] == ["video.mp4"]


asyncio.run({"tools": tools, "video": video}[sys.argv[1]]())
