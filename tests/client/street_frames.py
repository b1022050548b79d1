"""Synthetic frames that several test modules share, since drawing them takes about a second."""

from typica_client import scenes

DAY, NIGHT = scenes.draw("day", 256), scenes.draw("night", 256)
