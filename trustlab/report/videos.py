"""The videos that `trustlab video` has recorded."""

from collections.abc import Iterator

from trustlab.plugin.blocks import Block, Video
from trustlab.store.sweep import Sweep

INDEX = "videos.json"
MOST_BYTES = 20_000_000
"""Of all that a page embeds, so that it can still be mailed."""


def recorded(sweep: Sweep) -> Iterator[Block]:
    room = MOST_BYTES
    for video in (sweep.read(INDEX) or {}).get("videos", ()):
        content = sweep.folder.read(video["file"])
        if content and len(content) <= room:
            room -= len(content)
            yield Video(video["file"], video["caption"], content)
        elif content:
            yield f"{video['file']} is left out, to keep this page small: {video['caption']}"
