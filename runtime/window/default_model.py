"""A window's default model. Where Callboard runs the root agent, the session remembers it."""

from ..options import Options
from ..project import models
from ..project.settings import Settings
from ..store import figures
from ..store.root import Root


def default_model(options: Options, settings: Settings, root: Root) -> str | None:
    saved = figures.of_root(root) if options.root_agent and not options.model else figures.RootFigures()
    return models.default_model(options.model or (saved.model if saved.was_chosen else None), settings, saved.model)
