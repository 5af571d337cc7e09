"""What an agent has seen of each file, so that it overwrites nothing that it has not."""

from msgspec import Struct

from ..store.files import short_digest


class Sight(Struct, frozen=True):
    """The agent was shown these bytes of the content that has this digest."""

    name: str
    digest: str
    start: int
    end: int

    @classmethod
    def whole(cls, name: str, content: bytes) -> "Sight":
        return cls(name, short_digest(content), 0, len(content))


class Sights:
    def __init__(self) -> None:
        self._of_latest_content: dict[str, set[Sight]] = {}
        self._on_their_way: list[Sight] = []

    def send(self, sight: Sight) -> None:
        """A write in the same reply as the read was composed without it, so this counts only once it has arrived."""
        self._on_their_way.append(sight)

    def arrived(self) -> None:
        while self._on_their_way:
            self.add(self._on_their_way.pop(0))

    def add(self, sight: Sight) -> None:
        earlier = self._of_latest_content.get(sight.name, ())
        self._of_latest_content[sight.name] = {sight, *(each for each in earlier if each.digest == sight.digest)}

    def what_is_unseen(self, name: str, content: bytes) -> str | None:
        """`None` if the agent has seen all of this content."""
        if not content:
            return None
        sights = sorted(self._of_latest_content.get(name, ()), key=lambda sight: sight.start)
        if not sights:
            return "you have not read it"
        if sights[0].digest != short_digest(content):
            return "it has changed since you read it"
        reached = 0
        for sight in sights:
            if sight.start <= reached:
                reached = max(reached, sight.end)
        return None if reached >= len(content) else "you have read only part of it"
