"""Guesses, from a window's settings and roles, what its fork server should load."""

import re
from contextlib import suppress

from ...actors.errors import RefusedError
from ...actors.messages import DEFAULT_ENGINE
from ...actors.worker_messages import Forecast
from ..engines.kinds import kind_of
from ..options import Options
from ..project import models, services
from ..project.projects import Projects
from ..project.settings import Settings, user_settings
from ..store.root import Root
from .default_model import default_model

# A forecast travels in an environment variable, which has a limit.
_PLAIN_NAME = re.compile("[!-~]{1,200}")
_MOST_MODELS = 32


def forecast(options: Options, projects: Projects, root: Root, directory: str) -> Forecast:
    projects = projects.afresh()
    settings = Settings()
    with suppress(RefusedError):  # a bad file is for requests to report
        settings = user_settings(projects.home)
        settings = projects.settings(directory)
    roles = [file.role for file in projects.role_files(directory).values() if file.role]
    usual = options.host_engine or DEFAULT_ENGINE
    native = [role for role in roles if (role.engine or usual) == DEFAULT_ENGINE]
    by_roles = (models.from_role(role.model, kind_of(DEFAULT_ENGINE), settings, lambda _: None) for role in native)
    others = dict.fromkeys(filter(None, map(_if_plain, (*settings.model_aliases.values(), *by_roles))))
    return Forecast(
        native=bool(native) or usual == DEFAULT_ENGINE,
        default_model=_if_plain(default_model(options, settings, root)),
        other_models=tuple(others)[:_MOST_MODELS],
        mcp=bool(services.mcp_files(projects.home, projects.trusted(directory))),
        code_mode=settings.code_mode,
    )


def _if_plain(model: str | None) -> str | None:
    return model if model and _PLAIN_NAME.fullmatch(model) else None
