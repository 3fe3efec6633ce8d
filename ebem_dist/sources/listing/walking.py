"""The search of one folder for inputs."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ebem_dist.fs import Node, children, read_bytes, resolve

_JUNK = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
# Cameras write _DSC0001.JPG, so a leading underscore alone proves nothing.
_JOB_MARKERS = {"_SUCCESS", "_temporary", "_metadata", "_common_metadata", "_delta_log"}
_PASSED_OVER = _JUNK | _JOB_MARKERS


def walk(
    top: Node, enter: Callable[[str], bool], skip: frozenset[str]
) -> Iterator[tuple[str, str, Node]]:
    """Yield the path below top, the identity and the node of each file and Zarr data set.

    `enter` chooses folders by their path below top, and `skip` holds resolved paths. Linked
    folders come last, so that a folder is found under its own name where it has one.
    """
    queue = deque([("", top)])
    seen: set[str] = set()
    while queue:
        below, folder = queue.popleft()
        real = resolve(folder.path)
        if real in seen or real in skip:
            continue
        seen.add(real)
        nodes = {node.path.rpartition("/")[2]: node for node in children(folder.path)}
        metadata = _zarr_metadata(nodes)
        if "ebem" in metadata:
            continue
        if metadata.keys() & {"shape", "multiscales"}:
            yield below, real, folder
            continue
        for name, node in nodes.items():
            if name.startswith((".", "~$")) or name in _PASSED_OVER:
                continue
            path = f"{below}/{name}" if below else name
            if not node.is_folder:
                yield path, f"{real}/{name}", node
            elif enter(path) and not node.is_link:
                queue.appendleft((path, node))
            elif enter(path) and not f"{real}/".startswith(f"{resolve(node.path).rstrip('/')}/"):
                queue.append((path, node))


def _zarr_metadata(nodes: dict[str, Node]) -> dict[str, Any]:
    """The keys that tell arrays, OME images and result stores from other folders."""
    if ".zarray" in nodes:
        return _json_object(nodes[".zarray"])
    if ".zattrs" in nodes:
        return _json_object(nodes[".zattrs"])
    document = _json_object(nodes["zarr.json"]) if "zarr.json" in nodes else {}
    if document.get("node_type") != "group":
        return document
    attributes = document.get("attributes", {})
    ome = attributes.get("ome", attributes)
    return {key: True for key in ("ebem", "multiscales") if key in attributes or key in ome}


def _json_object(node: Node) -> dict[str, Any]:
    text = b"" if node.is_folder else read_bytes(node.path)
    try:
        document = json.loads(text)
    except ValueError:
        return {}  # Something else under a name that Zarr uses.
    return document if isinstance(document, dict) else {}
