"""Guesses, from a window's settings and roles, what its fork server should load."""

from ...actors.errors import RefusedError
from ...actors.worker_messages import Forecast
from ..project import models, services
from ..project.projects import Projects
from .options import Options


def forecast(options: Options, projects: Projects, directory: str) -> Forecast:
    try:
        settings = projects.settings(directory)
    except RefusedError:  # for requests to report
        return Forecast()
    roles = [file.role for file in projects.role_files(directory).values() if file.role]
    native = [role for role in roles if (role.engine or options.host_engine or "native") == "native"]
    named = (
        models.default_model(options.model, settings),
        *settings.model_aliases.values(),
        *(models.from_role(role.model, "native", settings, lambda _: None) for role in native),
    )
    return Forecast(
        native=bool(native) or options.host_engine != "pi",
        models=tuple(dict.fromkeys(filter(None, named))),
        mcp=bool(services.mcp_files(projects.home, projects.trusted(directory))),
        code_mode=settings.code_mode,
    )
