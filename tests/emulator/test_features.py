"""`--features`. The recipes here stand for files that users keep: each must give these features for ever."""

import numpy as np
import pytest
from support import features as ref
from support.checks import assert_bit_exact, compiled, layer_types
from support.recipes import RECIPES, SAMPLES, passing_on, written

from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_its_librarys_features(name, tmp_path):
    settings, library = RECIPES[name]
    clips = ref.speech_like(8, SAMPLES)
    expected = np.stack([library(clip)[None] for clip in clips])
    model = passing_on(*expected.shape[1:], opset=9 if len(name) % 2 else 18)
    compilation = compiled(model, clips, features=written(tmp_path, settings))
    assert sqnr_db(expected, compilation.real.outputs([clips[:, None]])[0][0]) > 85
    assert sqnr_db(expected, run_reference(compilation.program.model, [clips[:, None]])[0]) > 55
    assert {"fft", "spectrogram"} & set(layer_types(compilation))
    cores = ("host", "cortex-m0", "cortex-m4", "cortex-m55") if name in ("kaldi", "wake word") else ("host",)
    assert_bit_exact(compilation, cores)
