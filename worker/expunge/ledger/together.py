"""Lets requests that arrive together share one call to Redis."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

# Things to a script call: a few milliseconds of Redis's time, so other requests hardly wait.
CHUNK = 500


class Together:
    """Makes one call at a time, for all that were asked for during the last one. When idle it waits for nothing."""

    def __init__(self, call: Callable[[list[Any]], Awaitable[list[Any]]]) -> None:
        self._call = call
        self._waiting: list[tuple[Any, asyncio.Future[Any]]] = []
        self._caller: asyncio.Task[None] | None = None

    async def ask(self, question: Any) -> Any:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((question, answer))
        if self._caller is None or self._caller.done():
            self._caller = asyncio.create_task(self._serve())
        return await asyncio.shield(answer)

    async def _serve(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:CHUNK], self._waiting[CHUNK:]
            try:
                found = await self._call([question for question, _ in group])
            except Exception as error:
                # Those that came meanwhile would only wait for the same timeout again.
                group, self._waiting = group + self._waiting, []
                for _, answer in group:
                    answer.set_exception(error)
            else:
                for (_, answer), result in zip(group, found, strict=True):
                    answer.set_result(result)
