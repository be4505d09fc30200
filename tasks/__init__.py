"""The comparison of systems on tasks, and the config-file run that leads to it."""

__all__: list[str] = []
