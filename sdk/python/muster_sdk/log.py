"""Messages for `muster plugin logs`. `print` goes there too."""

from functools import partial

from wit_world.imports.log import Level, write

debug = partial(write, Level.DEBUG)
info = partial(write, Level.INFO)
warn = partial(write, Level.WARN)
error = partial(write, Level.ERROR)
