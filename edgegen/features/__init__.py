"""The audio front end that `--features` describes: its file, and the constants that follow from it."""

from edgegen.features.reading import read_recipe
from edgegen.features.recipe import AUDIO, Recipe
