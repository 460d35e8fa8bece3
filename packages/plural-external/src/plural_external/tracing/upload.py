"""Send production traces to the hub, trying again while it is down or busy."""

import asyncio

from plural.protocol import codec, jsontext
from plural.protocol.errors import InputError
from plural.protocol.hub import TRACES_PATH, TraceReceipt
from plural.protocol.text import one_line
from plural_external.hubclient import Hub, Response, UnreachableError

# Seconds before each new try.
PAUSES = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 30, 30)
LONGEST_PAUSE = 60


async def upload(hub: Hub, documents: list[bytes]) -> dict[int, str]:
    """Return why each lost document was lost, by its index."""
    parts = [part for document in documents for part in (b",", document)]
    body = b"".join([b'{"traces":[', *parts[1:], b"]}"])
    for pause in (*PAUSES, None):
        try:
            response = await hub.call("POST", TRACES_PATH, body)
        except UnreachableError as error:
            reason, asked = f"can't reach {hub.url}: {error}", 0.0
        else:
            if response.ok:
                return _refused(response, len(documents))
            if response.status == 413 and len(documents) > 1:
                half = len(documents) // 2
                first = await upload(hub, documents[:half])
                second = await upload(hub, documents[half:])
                return first | {half + index: why for index, why in second.items()}
            reason, asked = f"{hub.url} answered {response}", response.retry_after
            if response.status != 429 and response.status < 500:
                break
        if pause is not None:
            await asyncio.sleep(min(max(pause, asked), LONGEST_PAUSE))
    return dict.fromkeys(range(len(documents)), reason)


def _refused(response: Response, count: int) -> dict[int, str]:
    try:
        receipt = codec.structure(jsontext.loads(response.body), TraceReceipt, ignore_unknown=True)
    except InputError:
        return dict.fromkeys(range(count), "the reply isn't a hub's. Check plural.api_url")
    return {one.index: f"the hub refused it ({one_line(one.error)})" for one in receipt.refused}
